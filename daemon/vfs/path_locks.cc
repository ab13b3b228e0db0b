#include "daemon/vfs/path_locks.h"

#include <algorithm>

#include "common/base/interrupt.h"

namespace sw {

bool PathLocks::Claim::covers(const Claim& other) const {
  return owning && thread != other.thread && std::ranges::any_of(other.paths, [this](const FilerPath& path) {
           return std::ranges::any_of(paths, [&](const FilerPath& owned) { return path.within(owned); });
         });
}

PathLocks::Lock::~Lock() {
  if (locks_ == nullptr) return;
  const MutexLock lock(locks_->mutex_);
  locks_->claims_.erase(claim_);
  ++locks_->releases_;
  locks_->released_.notify_all();
}

Result<PathLocks::Lock> PathLocks::acquire(const Resolve& resolve, bool owning) {
  Claim wanted{.owning = owning, .thread = std::this_thread::get_id()};
  MutexLock lock(mutex_);
  const auto wait = [&]() SW_REQUIRES(mutex_) {
    return released_.wait(lock, current_interrupt(),
                          [&, seen = releases_]() SW_REQUIRES(mutex_) { return releases_ != seen; });
  };
  const auto first = std::ranges::find(claims_, wanted.thread, &Claim::thread);
  const bool nested = first != claims_.end();
  const auto in_the_way = [&](const Claim& other) {
    return (other.granted || !nested) && (other.covers(wanted) || (other.owning && wanted.covers(other)));
  };
  while (true) {
    SW_ASSIGN(wanted.paths, resolve());
    if (std::ranges::none_of(claims_, in_the_way)) break;
    if (nested && first->owning) return fail(Errc::kStale, "{} is being renamed", wanted.paths.front());
    if (!wait()) return interrupted_error();
  }

  // From here on no new user gets in, so an owner waits only for those that are there.
  Lock held(this, claims_.insert(claims_.end(), wanted));
  while (std::ranges::any_of(claims_, [&](const Claim& other) { return wanted.covers(other); })) {
    if (wait()) continue;
    lock.unlock();
    return interrupted_error();
  }
  held.claim_->granted = true;
  return held;
}

}  // namespace sw
