#pragma once

#include <memory>
#include <string>

#include "common/base/concurrency_limiter.h"
#include "common/base/thread_pool.h"

namespace sw::fuse {

// Threads for notifications, each of which can block in the kernel for as long as some request takes. Few run at once,
// but one that has blocked no longer counts, so those of other files go on. Safe from any thread.
class SenderPool {
 public:
  explicit SenderPool(const std::string& name) : senders_(name, kMaxThreads), dispatcher_(name, 1) {}

  void submit(ThreadPool::Task task) {
    dispatcher_.submit([this, task = std::move(task)]() mutable {
      senders_.submit(
          [permit = std::make_shared<ConcurrencyLimiter::Permit>(limiter_), task = std::move(task)] { task(); });
    });
  }

 private:
  static constexpr std::size_t kMaxRunning = 16;
  static constexpr Duration kBlockedAfter = std::chrono::milliseconds(10);

  // More than there can be requests under way.
  static constexpr std::size_t kMaxThreads = 4096;

  ConcurrencyLimiter limiter_{kMaxRunning, kBlockedAfter};
  ThreadPool senders_;
  ThreadPool dispatcher_;  // last, so that it has handed everything on before the senders stop
};

}  // namespace sw::fuse
