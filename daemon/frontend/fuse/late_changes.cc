#include "daemon/frontend/fuse/late_changes.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {

LateChanges::Reach LateChanges::reach_of(Bytes request) {
  const fuse_in_header header = header_of(request);
  // clang-format off
  switch (header.opcode) {
    case FUSE_RENAME: case FUSE_RENAME2: case FUSE_LINK:  // each starts with its other node
      return {{header.nodeid, read_at<std::uint64_t>(request, sizeof header)}, true, true};
    case FUSE_SETATTR: case FUSE_FALLOCATE:
      return {{header.nodeid}, true, true, true};
    case FUSE_MKNOD: case FUSE_MKDIR: case FUSE_SYMLINK: case FUSE_CREATE: case FUSE_UNLINK: case FUSE_RMDIR:
    case FUSE_SETXATTR: case FUSE_REMOVEXATTR: case FUSE_FLUSH: case FUSE_FSYNC:
      return {{header.nodeid}, true, true};
    case FUSE_LOOKUP: case FUSE_GETATTR: case FUSE_OPEN: case FUSE_OPENDIR: case FUSE_READLINK: case FUSE_GETXATTR:
    case FUSE_LISTXATTR: case FUSE_STATFS: case FUSE_LSEEK:
      return {{header.nodeid}, false, true};
    case FUSE_READ: case FUSE_WRITE: case FUSE_READDIR: case FUSE_READDIRPLUS: case FUSE_SETLK: case FUSE_SETLKW:
      return {{header.nodeid}, false, false};
    default:
      return {};
  }
  // clang-format on
}

LateChanges::Number LateChanges::begin(const Reach& reach) {
  if (!reach.changes) return {};
  // A listing can still tell the kernel of these nodes, and a stat would then not come here to wait.
  for (const std::uint64_t node : reach.nodes) vfs_.invalidate(NodeId{node});
  const MutexLock lock(mutex_);
  const Number number{raw(latest()) + 1};
  held_.emplace(number, reach.nodes);
  latest_ = number;
  any_ = true;
  return number;
}

void LateChanges::end(Number number, const Reach& reach) {
  if (!reach.changes) return;
  for (const std::uint64_t node : reach.nodes) vfs_.kernel_missed_change(NodeId{node}, reach.changes_bytes);
  const MutexLock lock(mutex_);
  held_.erase(number);
  any_ = !held_.empty();
  ended_.notify_all();
}

bool LateChanges::await(const Reach& reach, Number latest) {
  if (!any_) return true;
  const auto in_the_way = [&](const auto& late) {
    return std::ranges::any_of(reach.nodes, [&](std::uint64_t node) {
      return node != 0 && std::ranges::find(late.second, node) != late.second.end();
    });
  };
  MutexLock lock(mutex_);
  return ended_.wait(lock, current_interrupt(), [&]() SW_REQUIRES(mutex_) {
    return std::none_of(held_.begin(), held_.upper_bound(latest), in_the_way);
  });
}

}  // namespace sw::fuse
