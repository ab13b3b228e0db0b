#include "common/base/retry.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/random.h"

namespace sw {

using namespace std::chrono_literals;

Backoff::Backoff(const Clock& clock, Duration patience)
    : clock_(clock), give_up_(clock.now() + patience), pause_(10ms) {}

Status Backoff::after(const Error& failure) {
  const Duration left = give_up_ - clock_.now();
  if (left <= 0s) return failure;
  // Between half and all of the pause, so that a fleet does not come back in step.
  const Duration jittered = pause_ / 2 + pause_ * static_cast<int>(random_u64() % 64) / 128;
  pause_ = std::min<Duration>(pause_ * 2, 1s);
  return interruptible_sleep(std::min(jittered, left));
}

}  // namespace sw
