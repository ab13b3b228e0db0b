#pragma once

#include <optional>
#include <set>

#include "common/base/mutex.h"
#include "common/base/thread_pool.h"
#include "daemon/frontend/kmod/device.h"
#include "daemon/frontend/kmod/inodes.h"

namespace sw::kmod {

// Has the module drop what it has cached, which it never does by itself. A push for a file waits for that file's reads,
// so pushes have threads of their own. Safe from any thread.
class Pusher {
 public:
  Pusher(const Device& device, const Clock& clock);

  // Done soon. A directory's push covers the names in it.
  void push(const InodePtr& inode);

  // Also the names that lead to a file, since only a new inode gets a new size without a stat.
  void push_with_names(const InodePtr& inode);

  // Done on return. A read must not call this, nor anything that holds what a read needs.
  void push_now(Inode& inode) const;

  // Pushes nothing more. Reads must be served until it returns.
  void stop();

 private:
  const Device& device_;
  const Clock& clock_;

  Mutex mutex_;
  std::set<InodeNumber> queued_ SW_GUARDED_BY(mutex_);
  bool stopping_ SW_GUARDED_BY(mutex_) = false;
  std::optional<ThreadPool> files_;
  std::optional<ThreadPool> directories_;  // never held up by a read
};

}  // namespace sw::kmod
