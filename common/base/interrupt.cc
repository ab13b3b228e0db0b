#include "common/base/interrupt.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "common/base/mutex.h"
#include "common/base/unique_fd.h"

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
  Mutex mutex;
  MutexLock lock(mutex);
  std::condition_variable_any().wait_for(lock, current, duration, [] { return false; });
  if (current.stop_requested()) return interrupted_error();
  return {};
}

Status await_descriptor(int fd, short events, Duration timeout) {
  const UniqueFd alarm(::eventfd(0, EFD_CLOEXEC));
  if (!alarm) return system_error("cannot wait", errno);
  const std::stop_callback on_interrupt(current, [&] { ::eventfd_write(alarm.get(), 1); });
  std::array<pollfd, 2> waits{{{fd, events, 0}, {alarm.get(), POLLIN, 0}}};
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
  while (::poll(waits.data(), waits.size(), static_cast<int>(std::clamp<std::int64_t>(limit, 0, INT_MAX))) < 0) {
    if (errno != EINTR) return system_error("cannot wait", errno);
  }
  if (current.stop_requested()) return interrupted_error();
  return waits[0].revents != 0 ? Status() : Error{Errc::kTimedOut, "timed out"};
}

Result<std::unique_lock<std::timed_mutex>> lock_interruptibly(std::timed_mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  while (!lock && !lock.try_lock_for(std::chrono::milliseconds(100))) {
    if (current.stop_requested()) return interrupted_error();
  }
  return lock;
}

}  // namespace sw
