// The kernel's requests to this process: how many, how long, and which are waiting. Safe from any thread.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/telemetry/io_counters.h"
#include "common/telemetry/registry.h"

namespace sw::telemetry {

// clang-format off
enum class Op {
  kLookup, kGetattr, kSetattr, kReadlink, kMknod, kMkdir, kUnlink, kRmdir, kSymlink, kRename, kLink, kOpen, kCreate,
  kRead, kWrite, kFlush, kFsync, kRelease, kOpendir, kReaddir, kStatfs, kXattr, kLock, kOther,
};
inline constexpr std::array kOpNames = {
    "lookup", "getattr", "setattr", "readlink", "mknod", "mkdir", "unlink", "rmdir", "symlink", "rename", "link", "open",
    "create", "read", "write", "flush", "fsync", "release", "opendir", "readdir", "statfs", "xattr", "lock", "other"};
// clang-format on

struct Asked {
  Op op = Op::kOther;
  std::uint64_t node = 0;  // if not 0, the file, or the directory that `name` is in
  std::string_view name;
  std::uint64_t bytes = 0;
};

// The request that the calling thread serves until the scope ends. The name must last as long.
class Request {
 public:
  struct Pending {
    Op op{};
    std::uint64_t node = 0;
    std::string name;
    Instant began;
  };

  explicit Request(const Asked& asked);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  // The calling thread's request, if it has one, is being answered with this error.
  static void note_failure(const Error& failure);

  // Oldest first.
  static std::vector<Pending> oldest(std::size_t max);

 private:
  using Listed = std::pair<Asked, Instant>;
  static Registry<Listed>& registry();

  Registry<Listed>::Entry entry_;
  Status outcome_;
};

IoTotals totals_of(Op op);

}  // namespace sw::telemetry
