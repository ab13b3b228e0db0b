#include "daemon/frontend/kmod/inherited_cache.h"

#include <cerrno>

#include "common/base/start_thread.h"

namespace sw::kmod {

InheritedCache::InheritedCache(const handover::RestoredState& restored_state, const Device& device) : device_(device) {
  for (const auto& [tag, request] : restored_state.saved.requests) {
    if (tag != 0) device_.send_error(tag, ECONNABORTED);
  }
  device_.push(kRootNumber);
  for (const auto& [number, inode] : restored_state.saved.module_inodes) {
    if (inode.directory()) {
      device_.push(InodeNumber{number});
    } else {
      save(files_.emplace_back(InodeNumber{number}, restored_state.store).second, number, inode);
    }
  }
}

void InheritedCache::push(const Inodes& inodes, Pusher& pusher) {
  thread_ = start_thread<std::jthread>([this, &inodes, &pusher](const std::stop_token& stop) {
    name_this_thread("push-inherited");
    for (; !files_.empty() && !stop.stop_requested(); files_.pop_back()) {
      auto& [number, slot] = files_.back();
      // One that is in use again may need a quiet moment.
      if (const InodePtr inode = inodes.holder_of(number)) {
        pusher.push(inode);
      } else {
        device_.push(number);
      }
      slot.clear();
    }
    files_.shrink_to_fit();
  });
}

}  // namespace sw::kmod
