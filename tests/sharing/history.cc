#include "tests/sharing/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/base/bytes.h"
#include "common/seaweed/file_id.h"

namespace sw::sharing {
namespace {

constexpr std::array kSyscallNames = {"open",  "flock",    "read",   "write",
                                      "close", "truncate", "rename", "rename_noreplace",
                                      "link",  "unlink",   "mkdir",  "rmdir"};
constexpr std::array kModeNames = {"O_RDONLY", "O_RDWR", "O_APPEND", "O_CREAT|O_TRUNC", "O_CREAT|O_EXCL"};

std::string quoted(std::string data) {
  std::ranges::replace(data, '\0', '.');
  return '"' + data + '"';
}

std::string arguments_of(const Call& call) {
  if (call.syscall == Syscall::kOpen) return fmt::format("{}, {}", call.path, kModeNames.at(raw(call.mode)));
  if (call.syscall == Syscall::kTruncate) return fmt::format("{}, {}", call.path, call.offset);
  if (call.syscall != Syscall::kWrite) return call.new_path.empty() ? call.path : call.path + ", " + call.new_path;
  return call.mode == OpenMode::kAppend ? quoted(call.data) : fmt::format("{}, {}", quoted(call.data), call.offset);
}

std::string result_of(const Call& call) {
  if (!call.error) return "unknown";
  if (!call.succeeded()) return ::strerrorname_np(*call.error);
  return call.syscall == Syscall::kRead ? quoted(call.data) : "0";
}

std::string milliseconds(Duration time) {
  return time == Duration::max() ? "never" : fmt::format("{:.3f}", std::chrono::duration<double>(time).count() * 1000);
}

}  // namespace

std::string describe(const Call& call) {
  return fmt::format("{:>10} to {:>10} ms  host {}  {}({}) = {}", milliseconds(call.start), milliseconds(call.end),
                     call.host, kSyscallNames.at(raw(call.syscall)), arguments_of(call), result_of(call));
}

std::string describe(const Tree& tree) {
  std::vector<std::string> entries;
  for (const auto& [path, file] : tree) {
    entries.push_back(!file                      ? path + "/"
                      : file->first_name == path ? path + "=" + quoted(file->data)
                                                 : path + "=>" + file->first_name);
  }
  return entries.empty() ? "nothing" : fmt::format("{}", fmt::join(entries, "  "));
}

std::string describe(const Round& round) {
  std::vector<Call> calls;
  for (const Operation& operation : round.operations) calls.insert(calls.end(), operation.begin(), operation.end());
  std::ranges::sort(calls, {}, &Call::start);
  std::string text = fmt::format("before: {}\n", describe(round.before));
  for (const Call& call : calls) text += describe(call) + "\n";
  if (round.after) text += fmt::format("after: {}\n", describe(*round.after));
  if (!round.disturbed.empty()) text += fmt::format("hosts with faults: {}\n", fmt::join(round.disturbed, ", "));
  return text;
}

}  // namespace sw::sharing
