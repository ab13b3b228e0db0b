#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>

#include "common/base/clock.h"
#include "common/base/mutex.h"

namespace sw {

// A semaphore whose permits expire. Tasks get one in order of arrival, and one that holds it for longer than `timeout`
// is taken to be blocked, on a disk, a server or the kernel, and no longer counts. Safe from any thread.
class ConcurrencyLimiter {
 public:
  // Waits for a permit, and holds it.
  class Permit {
   public:
    explicit Permit(ConcurrencyLimiter& limiter);
    Permit(const Permit&) = delete;
    Permit& operator=(const Permit&) = delete;
    ~Permit();

   private:
    ConcurrencyLimiter& limiter_;
    std::list<Instant>::iterator start_;
  };

  ConcurrencyLimiter(std::size_t count, Duration timeout) : count_(count), timeout_(timeout) {}

 private:
  const std::size_t count_;
  const Duration timeout_;

  Mutex mutex_;
  std::condition_variable changed_;
  std::list<Instant> started_ SW_GUARDED_BY(mutex_);  // newest first
  std::uint64_t next_ticket_ SW_GUARDED_BY(mutex_) = 0;
  std::uint64_t called_ticket_ SW_GUARDED_BY(mutex_) = 0;
};

}  // namespace sw
