#include "daemon/frontend/kmod/pusher.h"

#include "common/base/interrupt.h"

namespace sw::kmod {

Pusher::Pusher(const Device& device, const Clock& clock)
    : device_(device),
      clock_(clock),
      files_(std::in_place, "push-files", 8),
      directories_(std::in_place, "push-names", 2) {}

void Pusher::push(const InodePtr& inode) {
  inode->pushed_at = clock_.now();
  const MutexLock lock(mutex_);
  // One that has not started yet will do for this one too.
  if (stopping_ || !queued_.insert(inode->number()).second) return;
  const bool directory = inode->node().kind() == FileKind::kDirectory;
  (directory ? *directories_ : *files_).submit([this, inode, directory] {
    while (!directory && clock_.now() < inode->quiet_until.load()) {
      if (!interruptible_sleep(std::chrono::milliseconds(10))) break;
    }
    if (current_interrupt().stop_requested()) return;  // closing the device drops everything, as does a successor
    MutexLock queue_lock(mutex_);
    queued_.erase(inode->number());
    queue_lock.unlock();
    device_.push(inode->number());
  });
}

void Pusher::push_with_names(const InodePtr& inode) {
  push(inode);
  if (inode->node().kind() == FileKind::kDirectory) return;
  for (const InodePtr& directory : inode->directories()) push(directory);
}

void Pusher::push_now(Inode& inode) const {
  inode.pushed_at = clock_.now();
  device_.push(inode.number());
}

void Pusher::stop() {
  MutexLock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  files_.reset();
  directories_.reset();
}

}  // namespace sw::kmod
