#pragma once

#include <thread>

#include "daemon/frontend/kmod/pusher.h"

namespace sw::kmod {

// Closing the device fails what is in flight and drops all caches. When the device is inherited instead, this does so
// for what the earlier daemon had read and had told the module.
class InheritedCache {
 public:
  InheritedCache(const handover::RestoredState& restored_state, const Device& device);

  // Files are pushed in the background, since that waits for their reads. So reads must be served for as long as this
  // lives. What is not yet pushed when it goes stays saved, if the store retains it.
  void push(const Inodes& inodes, Pusher& pusher);

 private:
  const Device& device_;
  std::vector<std::pair<InodeNumber, handover::Slot>> files_;
  std::jthread thread_;
};

}  // namespace sw::kmod
