#include "common/base/concurrency_limiter.h"

namespace sw {

using std::chrono::steady_clock;

ConcurrencyLimiter::Permit::Permit(ConcurrencyLimiter& limiter) : limiter_(limiter) {
  MutexLock lock(limiter.mutex_);
  const std::uint64_t ticket = limiter.next_ticket_++;
  limiter.changed_.wait(lock, [&]() SW_REQUIRES(limiter.mutex_) { return limiter.called_ticket_ == ticket; });
  while (limiter.started_.size() >= limiter.count_) {
    const Instant frees = *std::next(limiter.started_.begin(), static_cast<std::ptrdiff_t>(limiter.count_ - 1));
    if (steady_clock::now() >= frees + limiter.timeout_) break;
    limiter.changed_.wait_until(lock, frees + limiter.timeout_);
  }
  start_ = limiter.started_.insert(limiter.started_.begin(), steady_clock::now());
  if (++limiter.called_ticket_ != limiter.next_ticket_) limiter.changed_.notify_all();
}

ConcurrencyLimiter::Permit::~Permit() {
  const MutexLock lock(limiter_.mutex_);
  limiter_.started_.erase(start_);
  limiter_.changed_.notify_all();
}

}  // namespace sw
