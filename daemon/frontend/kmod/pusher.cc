#include "daemon/frontend/kmod/pusher.h"

#include "common/base/interrupt.h"

namespace sw::kmod {

Pusher::Pusher(const Device& device, const Clock& clock)
    : device_(device),
      clock_(clock),
      files_(std::in_place, "push-files", 8),
      folders_(std::in_place, "push-names", 2) {}

void Pusher::push(const InodePtr& inode) {
  inode->changed_at = clock_.now();
  submit(inode->number(), inode);
}

void Pusher::push_with_names(const InodePtr& inode) {
  push(inode);
  if (inode->node().kind() == FileKind::kDirectory) return;
  for (const InodeNumber folder : inode->folders()) submit(folder, nullptr);
}

void Pusher::submit(InodeNumber number, InodePtr inode) {
  const std::lock_guard lock(mutex_);
  // One that has not started yet will do for this one too.
  if (stopping_ || !queued_.insert(number).second) return;
  if (inode && inode->node().kind() == FileKind::kDirectory) inode.reset();
  ThreadPool& threads = inode ? *files_ : *folders_;
  threads.submit([this, number, inode = std::move(inode)] {
    while (inode && clock_.now() < inode->quiet_until.load() && interruptible_sleep(std::chrono::milliseconds(10))) {
    }
    if (current_interrupt().stop_requested()) return;  // closing the device drops everything
    std::unique_lock queue_lock(mutex_);
    queued_.erase(number);
    queue_lock.unlock();
    device_.push(number);
  });
}

void Pusher::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  files_.reset();
  folders_.reset();
}

}  // namespace sw::kmod
