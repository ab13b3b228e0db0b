#pragma once

#include <atomic>

#include "common/base/thread_pool.h"
#include "daemon/vfs/node_table.h"

namespace sw {

// Keeps nodes inside their share of the memory budget. A node lives for as long as the kernel remembers it, so this
// asks the kernel to forget those that have lain unused. Safe from any thread.
class Trimmer {
 public:
  Trimmer(NodeTable& nodes, const MemoryMeter& meter, KernelCache& kernel)
      : nodes_(nodes), meter_(meter), kernel_(kernel), worker_("trim", 1) {}

  // Call it after adding to the meter. Does not wait.
  void look();

 private:
  void trim();

  NodeTable& nodes_;
  const MemoryMeter& meter_;
  KernelCache& kernel_;
  std::atomic<bool> running_ = false;
  ThreadPool worker_;  // last, so that it stops first
};

}  // namespace sw
