// Lets a wait deep in a call end early, because the application gave up on its request or the program is stopping.
#pragma once

#include <mutex>
#include <stop_token>

#include "common/base/clock.h"
#include "common/base/result.h"

namespace sw {

// Makes `token` the calling thread's interrupt until the scope ends. An empty token shields the scope.
class InterruptScope {
 public:
  explicit InterruptScope(std::stop_token token);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  std::stop_token outer_;
};

// The calling thread's interrupt; outside any scope it never fires.
const std::stop_token& current_interrupt();

inline Error interrupted_error() {
  return {Errc::kInterrupted, "interrupted"};
}

// kInterrupted if the interrupt fires first.
Status interruptible_sleep(Duration duration);

// Waits for one of poll's `events`. kTimedOut after `timeout`, and kInterrupted if the interrupt fires first.
Status await_descriptor(int fd, short events, Duration timeout);

// For a mutex that is held across calls to the cluster. kInterrupted if the interrupt fires first.
Result<std::unique_lock<std::timed_mutex>> lock_interruptibly(std::timed_mutex& mutex);

}  // namespace sw
