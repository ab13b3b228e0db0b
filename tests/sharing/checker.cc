#include "tests/sharing/checker.h"

#include <algorithm>
#include <cerrno>

#include "tests/sharing/model.h"

namespace sw::sharing {
namespace {

using Program = std::vector<Attempt>;

// What is left of a lease, at least, when a change is sent.
constexpr Duration kMinLeaseTime = std::chrono::seconds(5);

// A call by path may give ESTALE, and do nothing, if another host took a name away meanwhile. The kernel repeats a call
// only once for a path that has changed.
bool lost_a_race(const Call& call, const Round& round) {
  return call.error == ESTALE && !call.uses_descriptor() &&
         std::ranges::any_of(round.operations, [&](const Operation& operation) {
           const Call& other = operation.front();
           return other.takes_a_name_away() && other.error.value_or(0) == 0 && other.start < call.end &&
                  call.start < other.end;
         });
}

// Below the top, the directory may have become another.
bool knew_name(const Program& earlier, const Call& call) {
  const auto last = std::find_if(earlier.rbegin(), earlier.rend(), [&](const Attempt& attempt) {
    return attempt.call.path == call.path || attempt.call.new_path == call.path;
  });
  return last != earlier.rend() && last->call.syscall == Syscall::kOpen && last->call.succeeded() &&
         call.new_path.empty() && call.path.find('/') == std::string::npos;
}

bool meets_lock(const Call& call, const Round& round) {
  return round.locks_linger || std::ranges::any_of(round.operations, [&](const Operation& operation) {
           const auto lock = std::ranges::find(operation, Syscall::kLock, &Call::syscall);
           return lock != operation.end() && lock->succeeded() && lock->start < call.end &&
                  call.start < operation.back().end;
         });
}

// From the open, since a mount may commit unasked and report the failure later.
bool may_have_lost_leases(const Call& call, const Program& earlier) {
  const auto opened = std::find_if(earlier.rbegin(), earlier.rend(),
                                   [](const Attempt& attempt) { return !attempt.call.uses_descriptor(); });
  return call.end - (call.uses_descriptor() ? opened->call.start : call.start) > kMinLeaseTime;
}

std::vector<Program> programs_of(const Round& round) {
  std::vector<const Call*> calls;
  for (const Operation& operation : round.operations) {
    for (const Call& call : operation) calls.push_back(&call);
  }
  std::ranges::sort(calls, {}, &Call::start);
  const bool renames_unheard = std::ranges::any_of(calls, [&](const Call* call) {
    return call->is_rename() && call->error.value_or(0) == 0 && round.disturbed.contains(call->host);
  });
  std::vector<Program> programs;
  for (int number = 0; const Call* const call : calls) {
    programs.resize(std::max(programs.size(), call->host + 1));
    if (lost_a_race(*call, round)) continue;
    Program& program = programs[call->host];
    const bool disturbed = round.disturbed.contains(call->host);
    Attempt attempt{.call = *call,
                    .number = number++,
                    .disturbed = disturbed,
                    .renames_unheard = renames_unheard,
                    .cached_names = round.cached_names,
                    .lost_leases = disturbed && may_have_lost_leases(*call, program),
                    .meets_lock = meets_lock(*call, round),
                    .knew_name = round.disturbed.empty() && knew_name(program, *call)};
    // A mount may commit unasked.
    if (call->syscall == Syscall::kClose && program.back().call.syscall == Syscall::kWrite) {
      attempt.call.start = program.back().call.start;
    }
    program.push_back(std::move(attempt));
  }
  return programs;
}

// A depth-first search that visits no state twice.
class Search {
 public:
  explicit Search(const Round& round) : round_(round), programs_(programs_of(round)) {}

  bool run() { return visit(std::vector<std::size_t>(programs_.size()), Model(round_.before, programs_.size())); }

 private:
  // `done` counts each host's calls that have ended.
  bool visit(const std::vector<std::size_t>& done, Model state) {
    const auto [visited, is_new] = seen_[done].insert(std::move(state));
    if (!is_new) return false;
    std::vector<const Attempt*> waiting;
    for (std::size_t host = 0; host < done.size(); ++host) {
      if (done[host] < programs_[host].size()) waiting.push_back(&programs_[host][done[host]]);
    }
    if (waiting.empty()) return !round_.after || visited->tree() == *round_.after;

    std::ranges::sort(waiting, {}, [](const Attempt* attempt) { return attempt->call.end; });
    for (const Attempt* const attempt : waiting) {
      if (attempt->call.start > waiting.front()->call.end) continue;
      for (Model::Step& step : visited->steps(*attempt)) {
        std::vector counts = done;
        if (step.ends_call) ++counts[attempt->call.host];
        if (visit(counts, std::move(step.after))) return true;
      }
    }
    return false;
  }

  const Round& round_;
  const std::vector<Program> programs_;
  std::map<std::vector<std::size_t>, std::set<Model>> seen_;
};

// Whether the rest is linearizable if the whole is, so that shrinking invents no fault.
bool may_leave_out(const Round& round, const Operation& operation) {
  const Call& first = operation.front();
  const bool failed = first.error.value_or(0) != 0 && first.error != EIO && first.end - first.start <= kMinLeaseTime;
  const bool is_last = std::ranges::all_of(
      round.operations, [&](const Operation& other) { return &other == &operation || other.back().end < first.start; });
  // A host's having had a file open, or an attempt to link it, can explain a rename.
  const bool explains = std::ranges::any_of(round.operations, [&](const Operation& other) {
    const Call& rename = other.front();
    return rename.syscall == Syscall::kRename && rename.succeeded() &&
           (first.syscall == Syscall::kLink || (!failed && rename.host == first.host));
  });
  const bool has_no_effect = failed || (first.syscall == Syscall::kOpen && first.mode == OpenMode::kRead);
  return (has_no_effect && !explains) || (is_last && !round.after);
}

}  // namespace

bool is_linearizable(const Round& round) {
  return Search(round).run();
}

Round shrink(Round round) {
  Round part = round;
  part.after.reset();
  if (!is_linearizable(part)) round = part;
  for (std::size_t index = round.operations.size(); index-- > 0;) {
    if (!may_leave_out(round, round.operations[index])) continue;
    part = round;
    part.operations.erase(part.operations.begin() + static_cast<std::ptrdiff_t>(index));
    if (is_linearizable(part)) continue;
    round = part;
    index = round.operations.size();
  }
  return round;
}

}  // namespace sw::sharing
