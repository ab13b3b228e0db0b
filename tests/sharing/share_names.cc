// Runs the workload on real mounts of one cluster.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <thread>

#include "common/base/log.h"
#include "common/base/options.h"
#include "common/base/parse.h"
#include "common/base/unique_fd.h"
#include "tests/sharing/posix_fleet.h"
#include "tests/sharing/survey.h"

namespace sw::sharing {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeout = 60s;

// The filer frees needles about once a second.
constexpr Duration kDeletionTime = 3s;

struct ShareOptions {
  FilerAddress filer;
  FilerPath directory;
  std::vector<std::filesystem::path> views;
  std::uint64_t seed = 0;
  std::uint64_t operations = 0;
  bool keep_going = false;
};

// The checker can't tell a lock that is given up late from one that never is.
Status check_unlocked(const std::filesystem::path& view, const Tree& tree) {
  for (const auto& [path, file] : tree) {
    const UniqueFd opened(::open((view / path).c_str(), O_RDONLY));
    if (::flock(opened.get(), LOCK_EX | LOCK_NB) != 0 || ::flock(opened.get(), LOCK_UN) != 0) {
      return fail(Errc::kIo, "cannot lock {}: {}", (view / path).string(), std::generic_category().message(errno));
    }
  }
  return {};
}

Status share_names(const ShareOptions& options) {
  Env env;
  SW_ASSIGN(const auto filer, connect_filer(options.filer, {{options.filer}, kTimeout}, env));
  const auto http = make_http_client(system_clock());
  DataPath data(*filer, *http, kTimeout);
  const auto survey = [&](std::uint64_t seed) {
    return survey_filer(*filer, data, options.directory.child(std::to_string(seed)), kTimeout);
  };

  Report total;
  std::map<std::uint64_t, Tree> left;
  std::size_t failures = 0;
  for (std::uint64_t seed = options.seed; total.operations < options.operations; ++seed) {
    std::vector<std::filesystem::path> views = options.views;
    for (auto& view : views) view /= std::to_string(seed);
    std::filesystem::create_directory(views.front());
    PosixFleet fleet(views, [&] { return survey(seed); });
    auto report = run_workload(fleet, seed);
    if (!report) {
      fmt::print("seed {}: {}\n", seed, report.error().message);
      ++failures;
      if (std::fflush(stdout) != 0 || !options.keep_going) break;
      continue;
    }
    total.operations += report->operations;
    total.succeeded.merge(report->succeeded);
    left[seed] = std::move(report->left);
  }
  if (failures > 0) return fail(Errc::kIo, "{} seeds failed, and {} operations passed", failures, total.operations);

  std::this_thread::sleep_for(kDeletionTime);
  for (const auto& [seed, tree] : left) {
    SW_ASSIGN(const Tree later, survey(seed));
    if (later != tree)
      return fail(Errc::kIo, "seed {} left {}, which became {}", seed, describe(tree), describe(later));
    SW_TRY(check_unlocked(options.views[seed % options.views.size()] / std::to_string(seed), tree));
  }
  fmt::print("{} operations are linearizable, and {} of {} kinds succeeded\n", total.operations, total.succeeded.size(),
             kKinds.size());
  return {};
}

Status run(int argc, const char* const* argv) {
  ShareOptions options;
  const auto parse_count = [](std::string_view text) { return parse_number(text, 0, UINT64_MAX); };
  OptionTable table("share-names", "Checks that several mounts behave as one file system.");
  table.add({"filer", "ADDRESS", "", "The filer that the mounts use"}, options.filer, FilerAddress::parse);
  table.add({"directory", "PATH", "", "An empty directory, by its path in the filer"}, options.directory,
            FilerPath::parse);
  table.add({"view", "DIR", "", "That directory in one mount; give it once for each"}, [&](std::string_view path) {
    options.views.emplace_back(path);
    return Status();
  });
  table.add({"seed", "N", "1", "The first seed"}, options.seed, parse_count);
  table.add({"operations", "N", "3000", "How many to run"}, options.operations, parse_count);
  table.add({"keep-going", "", "false", "Go on with the next seed after a failure"}, options.keep_going, parse_bool);
  SW_ASSIGN(const auto request, table.parse_command_line(argc, argv));
  if (request == OptionTable::Request::kExit) return {};
  if (options.views.empty()) return fail(Errc::kInvalid, "no mount is named; give --view");
  return share_names(options);
}

}  // namespace
}  // namespace sw::sharing

int main(int argc, const char* const* argv) {
  const sw::Status status = sw::sharing::run(argc, argv);
  return status ? 0 : sw::log::report_fatal("share-names", status.error());
}
