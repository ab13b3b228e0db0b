// Runs one simulation for each seed, each in a process of its own.
#include <fmt/format.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bitset>

#include "common/base/log.h"
#include "common/base/options.h"
#include "common/base/parse.h"
#include "tests/simulator/scheduler.h"
#include "tests/simulator/simulation.h"

namespace sw::sim {
namespace {

// Of real time, for a run that spins.
constexpr unsigned kSecondsPerSeed = 200;

constexpr std::uint64_t kSeedsForEveryKind = 100;

struct Outcome {
  std::uint64_t operations = 0;
  std::uint64_t digest = 0;
  std::bitset<sharing::kKinds.size()> succeeded;
};

struct Request {
  Scenario scenario;
  std::uint64_t first_seed = 0;
  std::uint64_t seeds = 0;
  bool keep_going = false;
  bool twice = false;
};

// Nothing if it failed, which has then been printed.
std::optional<Outcome> run_apart(const Scenario& scenario, std::uint64_t seed) {
  static auto* const outcome = static_cast<Outcome*>(
      ::mmap(nullptr, sizeof(Outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(kSecondsPerSeed);
    const auto report = simulate(scenario, seed);
    if (report) *outcome = {report->operations, schedule_digest()};
    for (std::size_t index = 0; report && index < sharing::kKinds.size(); ++index) {
      outcome->succeeded[index] = report->succeeded.contains(sharing::kKinds.at(index).name);
    }
    if (!report) fmt::print(stderr, "{}\n", report.error().message);
    ::_exit(report ? 0 : 1);
  }
  int status = 1;
  if (child > 0 && ::waitpid(child, &status, 0) == child && status == 0) return *outcome;
  const std::string how = WIFSIGNALED(status) ? fmt::format(" with SIG{}", ::sigabbrev_np(WTERMSIG(status))) : "";
  fmt::print(stderr, "seed {0} failed{1}; add --seed {0} --seeds 1 --trace to replay it\n\n", seed, how);
  return std::nullopt;
}

Status run_seeds(const Request& request) {
  // Each run is too short to pay for huge pages, or for a heap for each thread.
  ::prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  ::mallopt(M_ARENA_MAX, 1);
  std::uint64_t operations = 0;
  std::uint64_t failures = 0;
  std::bitset<sharing::kKinds.size()> succeeded;
  for (std::uint64_t seed = request.first_seed; seed < request.first_seed + request.seeds; ++seed) {
    const auto outcome = run_apart(request.scenario, seed);
    if (outcome && request.twice && run_apart(request.scenario, seed).value_or(Outcome()).digest != outcome->digest) {
      return fail(Errc::kIo, "seed {} ran differently the second time", seed);
    }
    operations += outcome.value_or(Outcome()).operations;
    succeeded |= outcome.value_or(Outcome()).succeeded;
    if (!outcome && (++failures, !request.keep_going)) break;
  }
  if (failures > 0) return fail(Errc::kIo, "{} seeds failed, and {} operations passed", failures, operations);
  if (request.seeds >= kSeedsForEveryKind && succeeded.count() < request.scenario.kinds.size()) {
    return fail(Errc::kIo, "only {} of {} kinds of operation have succeeded", succeeded.count(),
                request.scenario.kinds.size());
  }
  fmt::print("{} operations of {} seeds are linearizable\n", operations, request.seeds);
  return {};
}

Result<std::optional<FakeStore::Release>> parse_release(std::string_view text) {
  if (text == "any") return std::nullopt;
  if (text != "oldest" && text != "current") return fail(Errc::kInvalid, "give oldest, current or any");
  return text == "oldest" ? FakeStore::Release::kOldest : FakeStore::Release::kCurrent;
}

Result<Safeguard> parse_safeguard(std::string_view text) {
  const auto* const found = std::ranges::find(kSafeguardNames, text);
  if (found == kSafeguardNames.end()) return fail(Errc::kInvalid, "give one of {}", fmt::join(kSafeguardNames, ", "));
  return static_cast<Safeguard>(found - kSafeguardNames.begin());
}

Status run(int argc, const char* const* argv) {
  Request request{.scenario = {.kinds = *sharing::parse_kinds("")}};
  Scenario& scenario = request.scenario;
  const auto parse_count = [](std::string_view text) { return parse_number(text, 0, UINT32_MAX); };
  OptionTable table("simulate", "Checks that four simulated mounts behave as one file system.");
  table.add({"seed", "N", "1", "The first seed"}, request.first_seed, parse_count);
  table.add({"seeds", "N", "1000", "How many to run, with about 300 operations each"}, request.seeds, parse_count);
  table.add({"operations", "KINDS", "", "Draw only these, as in create,append"}, scenario.kinds, sharing::parse_kinds);
  table.add({"filer", "RELEASE", "any", "oldest, current or any"}, scenario.release, parse_release);
  table.add({"faults", "", "true", "Lose messages, stall events and kill mounts"}, scenario.faults, parse_bool);
  table.add({"without", "SAFEGUARD", "none", fmt::format("Take one out: {}", fmt::join(kSafeguardNames, ", "))},
            scenario.without, parse_safeguard);
  table.add({"trace", "", "false", "Print each call, and the mounts' logs"}, scenario.trace, parse_bool);
  table.add({"twice", "", "false", "Check that each seed gives the same run again"}, request.twice, parse_bool);
  table.add({"keep-going", "", "false", "Go on with the next seed after a failure"}, request.keep_going, parse_bool);
  SW_ASSIGN(const auto wanted, table.parse_command_line(argc, argv));
  return wanted == OptionTable::Request::kExit ? Status() : run_seeds(request);
}

}  // namespace
}  // namespace sw::sim

int main(int argc, const char* const* argv) {
  const sw::Status status = sw::sim::run(argc, argv);
  return status ? 0 : sw::log::report_fatal("simulate", status.error());
}
