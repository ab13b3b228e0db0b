#pragma once

#include <map>
#include <memory>

#include "common/base/mutex.h"
#include "daemon/vfs/locks/leases.h"

namespace sw {

// Keeps a holder that has lost its exclusive lock from writing over the next one. Files go by their inode numbers, as
// their locks do. Safe from any thread.
class LockFences {
 public:
  // The file's bytes may be changed only while this lease is valid; if it is null or gone, not at all.
  void set(std::uint64_t inode, std::weak_ptr<const Leases::Lease> lease) {
    const MutexLock lock(mutex_);
    leases_.insert_or_assign(inode, std::move(lease));
  }

  void clear(std::uint64_t inode) {
    const MutexLock lock(mutex_);
    leases_.erase(inode);
  }

  Status check(std::uint64_t inode, Instant now) const {
    const MutexLock lock(mutex_);
    const auto found = leases_.find(inode);
    if (found == leases_.end()) return {};
    if (const auto lease = found->second.lock(); lease && lease->valid_at(now)) return {};
    return fail(Errc::kIo, "the lock on inode {} was lost with its lease; close the file and lock it again", inode);
  }

 private:
  mutable Mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<const Leases::Lease>> leases_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw
