#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>

#include "common/base/clock.h"
#include "common/base/mutex.h"

namespace sw {

// Lets bulk transfers start in turn, so few at a time that their bytes stay in the processors' caches. One that lasts
// longer than `timeout` is waiting for a disk or a distant server, and gives its lane up. Safe from any thread.
class ConcurrencyLimiter {
 public:
  // Waits for a lane, and holds it.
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
