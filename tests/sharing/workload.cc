#include "tests/sharing/workload.h"

#include <algorithm>
#include <random>

#include "common/base/parse.h"
#include "tests/sharing/checker.h"

namespace sw::sharing {
namespace {

using Programs = std::vector<std::vector<Operation>>;

constexpr std::array kFiles = {"a", "b", "c", "d/a", "d/b", "e/a", "d/e/a"};
constexpr std::array kDirectories = {"d", "e", "d/e", "e/d"};
constexpr std::size_t kMaxFileLength = 16;

class Planner {
 public:
  Planner(std::uint64_t seed, std::span<const Kind> kinds) : random_(seed) {
    for (const Kind& kind : kinds) lots_.insert(lots_.end(), static_cast<std::size_t>(kind.weight), &kind);
  }

  // Also says of which kind each host's operations are.
  Programs plan(std::size_t hosts, std::vector<std::vector<const Kind*>>& kinds) {
    files_.assign(kFiles.begin(), kFiles.end());
    std::ranges::shuffle(files_, random_);
    files_.resize(2 + below(3));  // the fewer, the more calls meet
    Programs programs(hosts);
    kinds.assign(hosts, {});
    for (std::size_t host = 0; host < hosts; ++host) {
      while (programs[host].size() < kOperationsPerHost) {
        programs[host].push_back(operation(*kinds[host].emplace_back(lots_[below(lots_.size())])));
      }
    }
    return programs;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  Operation operation(const Kind& kind) {
    std::vector<std::string> names =
        kind.on_directories ? std::vector<std::string>(kDirectories.begin(), kDirectories.end()) : files_;
    std::ranges::shuffle(names, random_);
    Operation calls{{.syscall = kind.syscall, .path = names[0], .mode = kind.mode}};
    if (calls[0].is_rename() || kind.syscall == Syscall::kLink) calls[0].new_path = names[1];
    if (kind.syscall == Syscall::kTruncate) calls[0].offset = below(kMaxFileLength);
    if (kind.syscall != Syscall::kOpen) return calls;

    if (kind.locks) calls.push_back({.syscall = Syscall::kLock});
    if (kind.locks || (kind.mode == OpenMode::kRead && !kind.on_directories))
      calls.push_back({.syscall = Syscall::kRead});
    if (kind.mode != OpenMode::kRead) {
      std::string data(2 + below(5), '\0');
      for (char& letter : data) letter = static_cast<char>('A' + below(26));
      const std::size_t offset = kind.mode == OpenMode::kReadWrite ? below(kMaxFileLength) : 0;
      calls.push_back({.syscall = Syscall::kWrite, .mode = kind.mode, .offset = offset, .data = std::move(data)});
    }
    calls.push_back({.syscall = Syscall::kClose});
    return calls;
  }

  std::mt19937_64 random_;
  std::vector<const Kind*> lots_;
  std::vector<std::string> files_;
};

Programs first_directories(std::size_t hosts) {
  Programs programs(hosts);
  for (const char* path : std::span(kDirectories).first(3)) {
    programs[0].push_back({{.syscall = Syscall::kMkdir, .path = path}});
  }
  return programs;
}

// Has every host open the names that have lost their file or directory, after which its kernel has no wrong one left.
Programs opens_of_lost_names(const Round& round, std::size_t hosts) {
  std::set<std::string> paths;
  for (const Operation& operation : round.operations) {
    const Call& call = operation.front();
    if (!call.takes_a_name_away() || call.error.value_or(0) != 0) continue;
    paths.insert(call.path);
    if (call.syscall == Syscall::kRename) paths.insert(call.new_path);
  }
  std::vector<Operation> program;
  program.reserve(paths.size());
  for (const std::string& path : paths) {
    program.push_back({{.syscall = Syscall::kOpen, .path = path}, {.syscall = Syscall::kClose}});
  }
  return Programs(hosts, program);
}

Result<Round> run_and_check(Fleet& fleet, Programs programs, const Tree& before, bool only_reads = false) {
  Journal journal(std::move(programs));
  fleet.run(journal);
  Round round = journal.round();
  round.before = before;
  round.cached_names = fleet.caches_names();
  round.locks_linger = fleet.locks_linger();
  SW_ASSIGN(round.after, only_reads ? Result<Tree>(before) : fleet.survey());
  if (is_linearizable(round)) return round;
  return fail(Errc::kConflict, "no order explains this:\n{}", describe(shrink(std::move(round))));
}

}  // namespace

void Journal::run(std::size_t number, Host& host) {
  for (const Operation& planned : programs_.at(number)) {
    MutexLock lock(mutex_);
    const std::size_t index = round_.operations.size();
    round_.operations.emplace_back();
    bool refused = false;
    for (Call call : planned) {
      if (refused && call.syscall != Syscall::kClose) continue;
      call.host = number;
      call.start = system_clock().now() - began_;
      round_.operations[index].push_back(call);
      lock.unlock();
      call.error = host.perform(call);
      call.end = system_clock().now() - began_;
      lock.lock();
      round_.operations[index].back() = call;
      refused = !call.succeeded();
      if (refused && call.syscall == Syscall::kOpen) break;
    }
  }
}

void Journal::mark_disturbed(std::size_t host) {
  const MutexLock lock(mutex_);
  round_.disturbed.insert(host);
}

Round Journal::round() const {
  const MutexLock lock(mutex_);
  return round_;
}

Result<std::vector<Kind>> parse_kinds(std::string_view text) {
  std::vector<Kind> kinds;
  for (const std::string& name : split_list(text, ',')) {
    const auto* const found = std::ranges::find(kKinds, name, &Kind::name);
    if (found == kKinds.end())
      return fail(Errc::kInvalid, "no operation is called '{}'; see kKinds in workload.h", name);
    kinds.push_back(*found);
  }
  return kinds.empty() ? std::vector(kKinds.begin(), kKinds.end()) : kinds;
}

Result<Report> run_workload(Fleet& fleet, std::uint64_t seed, std::span<const Kind> kinds) {
  Planner planner(seed, kinds);
  Report report;
  SW_ASSIGN(Round round, run_and_check(fleet, first_directories(fleet.size()), {}));
  for (std::size_t number = 0; number < kRoundsPerRun; ++number) {
    std::vector<std::vector<const Kind*>> planned;
    SW_ASSIGN(round, run_and_check(fleet, planner.plan(fleet.size(), planned), *round.after));
    std::vector<std::size_t> counts(fleet.size());
    for (const Operation& operation : round.operations) {
      const std::size_t host = operation.front().host;
      const Kind& kind = *planned[host][counts[host]++];
      if (std::ranges::all_of(operation, &Call::succeeded)) report.succeeded.insert(kind.name);
    }
    report.operations += round.operations.size();
    if (Programs opens = opens_of_lost_names(round, fleet.size()); round.cached_names && !opens.front().empty()) {
      SW_TRY(run_and_check(fleet, std::move(opens), *round.after, true));
    }
  }
  report.left = *std::move(round.after);
  return report;
}

}  // namespace sw::sharing
