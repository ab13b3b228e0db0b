#include "daemon/filer/cluster_mutex.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/retry.h"

namespace sw {

ClusterMutexes::Guard::~Guard() {
  if (filer_ == nullptr) return;
  if (const Status unlocked = filer_->unlock(name_, token_); !unlocked) {
    log::debug("{} is left to expire: {}", name_, unlocked.error().message);
  }
}

ClusterMutexes::ClusterMutexes(Filer& filer, bool enabled, Duration retry_time, const Clock& clock)
    : filer_(filer), enabled_(enabled), retry_time_(retry_time), clock_(clock) {}

Result<ClusterMutexes::Guard> ClusterMutexes::lock(std::string_view name) {
  Guard guard;
  if (!enabled_) return guard;
  guard.name_ = fmt::format("sw-rdma.v1:{}", name);
  const Instant give_up = clock_.now() + retry_time_ + 2 * kLease;
  for (std::uint64_t longest_us = 500;; longest_us = std::min<std::uint64_t>(2 * longest_us, 20'000)) {
    auto token = retry_unavailable(clock_, retry_time_, [&] { return filer_.try_lock(guard.name_, kLease); });
    if (token) {
      guard.filer_ = &filer_;
      guard.token_ = *std::move(token);
      return guard;
    }
    if (!token.failed_with(Errc::kWouldBlock)) return token.error();
    if (clock_.now() > give_up) return fail(Errc::kUnavailable, "another mount keeps {} locked", name);
    SW_TRY(interruptible_sleep(std::chrono::microseconds(random_u64() % longest_us)));
  }
}

}  // namespace sw
