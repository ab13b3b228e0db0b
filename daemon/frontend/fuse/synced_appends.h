#pragma once

#include <fcntl.h>

#include <set>

#include "common/base/mutex.h"
#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {

// An append with O_SYNC or O_DSYNC is a write and then an fsync. EINTR from the second would be the result of both,
// and a program that tried again would append its bytes twice. Safe from any thread.
class SyncedAppends {
 public:
  // Whether the request is a part of such an append. Call it once for each request.
  bool take(Bytes request) {
    const std::uint32_t opcode = header_of(request).opcode;
    if (opcode == FUSE_FSYNC) {
      const MutexLock lock(mutex_);
      return !unsynced_.extract(read_at<fuse_fsync_in>(request, sizeof(fuse_in_header)).fh).empty();
    }
    if (opcode != FUSE_WRITE) return false;
    const auto write = read_at<fuse_write_in>(request, sizeof(fuse_in_header));
    if ((write.flags & O_APPEND) == 0 || (write.flags & O_DSYNC) == 0) return false;
    if ((write.flags & O_DIRECT) != 0) return true;  // it is synced within this request
    const MutexLock lock(mutex_);
    if (unsynced_.size() >= kMaxHandles) unsynced_.erase(unsynced_.begin());
    unsynced_.insert(write.fh);
    return false;
  }

 private:
  // No fsync follows a write that fails, and only one follows the parts of a long one.
  static constexpr std::size_t kMaxHandles = 4096;

  Mutex mutex_;
  std::multiset<std::uint64_t> unsynced_ SW_GUARDED_BY(mutex_);  // threads can share a handle
};

}  // namespace sw::fuse
