#include "client/file/lanes.h"

namespace sw {

using std::chrono::steady_clock;

Lanes::Turn::Turn(Lanes& lanes) : lanes_(lanes) {
  MutexLock lock(lanes.mutex_);
  const std::uint64_t ticket = lanes.next_ticket_++;
  lanes.changed_.wait(lock, [&]() SW_REQUIRES(lanes.mutex_) { return lanes.called_ticket_ == ticket; });
  while (lanes.started_.size() >= lanes.count_) {
    const Instant frees = *std::next(lanes.started_.begin(), static_cast<std::ptrdiff_t>(lanes.count_ - 1));
    if (steady_clock::now() >= frees + lanes.patience_) break;
    lanes.changed_.wait_until(lock, frees + lanes.patience_);
  }
  start_ = lanes.started_.insert(lanes.started_.begin(), steady_clock::now());
  if (++lanes.called_ticket_ != lanes.next_ticket_) lanes.changed_.notify_all();
}

Lanes::Turn::~Turn() {
  const MutexLock lock(lanes_.mutex_);
  lanes_.started_.erase(start_);
  lanes_.changed_.notify_all();
}

}  // namespace sw
