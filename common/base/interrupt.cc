#include "common/base/interrupt.h"

#include <condition_variable>
#include <mutex>
#include <utility>

namespace sw {
namespace {

thread_local std::stop_token current;

}  // namespace

InterruptScope::InterruptScope(std::stop_token token) : outer_(std::exchange(current, std::move(token))) {}

InterruptScope::~InterruptScope() {
  current = std::move(outer_);
}

const std::stop_token& current_interrupt() {
  return current;
}

Status interruptible_sleep(Duration duration) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, current, duration, [] { return false; });
  if (current.stop_requested()) return interrupted_error();
  return {};
}

Result<std::unique_lock<std::timed_mutex>> lock_interruptibly(std::timed_mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  while (!lock && !lock.try_lock_for(std::chrono::milliseconds(100))) {
    if (current.stop_requested()) return interrupted_error();
  }
  return lock;
}

}  // namespace sw
