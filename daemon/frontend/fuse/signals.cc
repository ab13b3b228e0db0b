#include "daemon/frontend/fuse/signals.h"

#include <csignal>
#include <fstream>
#include <optional>
#include <string>

#include "common/base/parse.h"
#include "common/base/small_file.h"

namespace sw::fuse {

namespace {

constexpr Duration kUnseenSignalTimeout = std::chrono::seconds(10);

// Whether one of these signals waits to be delivered to the thread. Nothing if we can't see it.
std::optional<bool> awaits(pid_t thread, std::initializer_list<int> signals) {
  std::uint64_t wanted = 0;
  for (const int number : signals) wanted |= std::uint64_t{1} << (number - 1);

  std::ifstream status(fmt::format("/proc/{}/status", thread));
  if (!status) return std::nullopt;
  std::uint64_t pending = 0;
  std::uint64_t blocked = 0;
  for (std::string line; std::getline(status, line);) {
    const auto mask = [&] { return parse_digits(trim(line.substr(line.find(':') + 1)), 16).value_or(0); };
    if (line.starts_with("SigPnd:") || line.starts_with("ShdPnd:")) pending |= mask();
    if (line.starts_with("SigBlk:")) blocked = mask();
  }
  return (pending & ~blocked & wanted) != 0;
}

}  // namespace

// The kernel turns any signal that will kill the process into a pending SIGKILL.
bool asked_to_end(pid_t thread, Duration since_signal) {
  return awaits(thread, {SIGKILL, SIGINT, SIGTERM, SIGQUIT}).value_or(since_signal >= kUnseenSignalTimeout);
}

bool is_being_killed(pid_t thread, Duration since_signal) {
  return awaits(thread, {SIGKILL}).value_or(since_signal >= kUnseenSignalTimeout);
}

bool asked_to_end_now(pid_t thread) {
  return awaits(thread, {SIGKILL, SIGINT}).value_or(false);
}

bool is_dying(pid_t thread) {
  constexpr std::uint64_t kSignalled = 0x400;  // PF_SIGNALED
  constexpr std::size_t kFlagsField = 6;       // counted after the name, which may hold anything
  const auto stat = read_small_file(fmt::format("/proc/{}/stat", thread));
  if (!stat) return false;
  const auto fields = split_list(std::string_view(*stat).substr(stat->rfind(')') + 1), ' ');
  return fields.size() > kFlagsField && (parse_digits(fields[kFlagsField]).value_or(0) & kSignalled) != 0;
}

}  // namespace sw::fuse
