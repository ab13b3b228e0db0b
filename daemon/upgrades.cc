#include "daemon/upgrades.h"

#include "common/base/interrupt.h"
#include "daemon/signals.h"

namespace sw {

Status Upgrades::request() {
  MutexLock lock(mutex_);
  const std::uint64_t before = trials_;
  Signals::request_hand_over();
  return changed_.wait(lock, current_interrupt(), [&]() SW_REQUIRES(mutex_) { return trials_ != before; })
             ? last_
             : interrupted_error();
}

void Upgrades::tried(Status outcome) {
  const MutexLock lock(mutex_);
  ++trials_;
  last_ = std::move(outcome);
  changed_.notify_all();
}

}  // namespace sw
