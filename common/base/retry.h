#pragma once

#include <algorithm>
#include <type_traits>

#include "common/base/clock.h"
#include "common/base/result.h"

namespace sw {

// As good as for ever, and still safe to add to the time.
inline constexpr Duration kNoTimeout = std::chrono::years(100);

// How long something that has failed `repeats` times before rests until it is tried again.
inline Duration doubled_pause(Duration first, unsigned repeats, Duration longest) {
  return std::min(first * (1 << std::min(repeats, 16U)), longest);
}

// Paces the attempts at one operation: pauses that double from 10 ms to 1 s, until its timeout has passed.
class Backoff {
 public:
  Backoff(const Clock& clock, Duration timeout);

  // Pauses and returns success if another attempt is due. Otherwise returns `failure`, or kInterrupted.
  Status after(const Error& failure);

 private:
  const Clock& clock_;
  const Instant began_;
  const Instant give_up_;
  Duration pause_;
};

// Repeats `attempt`, which returns a Result, for as long as it says kUnavailable and `timeout` has not passed.
template <typename Attempt>
std::invoke_result_t<Attempt> retry_unavailable(const Clock& clock, Duration timeout, Attempt attempt) {
  Backoff backoff(clock, timeout);
  while (true) {
    auto result = attempt();
    if (!result.failed_with(Errc::kUnavailable)) return result;
    SW_TRY(backoff.after(result.error()));
  }
}

}  // namespace sw
