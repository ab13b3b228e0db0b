#include "common/base/start_thread.h"

#include <atomic>

#include "common/base/clock.h"
#include "common/base/log.h"

namespace sw {

void note_refused_thread(const std::system_error& refusal) {
  static std::atomic<Instant> quiet_until = Instant::min();
  const Instant now = system_clock().now();
  Instant until = quiet_until;
  if (now < until || !quiet_until.compare_exchange_strong(until, now + std::chrono::minutes(1))) return;
  log::warning("cannot start a thread ({}), so work waits; raise the limit on tasks, such as TasksMax or pids.max",
               refusal.what());
}

}  // namespace sw
