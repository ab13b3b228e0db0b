#include "daemon/frontend/fuse/signals.h"

#include <csignal>
#include <fstream>
#include <string>

#include "common/base/parse.h"
#include "common/base/small_file.h"

namespace sw::fuse {

bool asked_to_end(pid_t thread, Duration since_signal) {
  std::uint64_t ending = 0;
  // The kernel turns any signal that will kill the process into a pending SIGKILL.
  for (const int number : {SIGKILL, SIGINT, SIGTERM, SIGQUIT}) ending |= std::uint64_t{1} << (number - 1);

  std::ifstream status(fmt::format("/proc/{}/status", thread));
  if (!status) return since_signal >= std::chrono::seconds(10);
  std::uint64_t pending = 0;
  std::uint64_t blocked = 0;
  for (std::string line; std::getline(status, line);) {
    const auto mask = [&] { return parse_digits(trim(line.substr(line.find(':') + 1)), 16).value_or(0); };
    if (line.starts_with("SigPnd:") || line.starts_with("ShdPnd:")) pending |= mask();
    if (line.starts_with("SigBlk:")) blocked = mask();
  }
  return (pending & ~blocked & ending) != 0;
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
