#include "client/meta/stream_lag.h"

namespace sw {

Result<WallTime> StreamLag::calibrate() {
  const Instant asked_at = clock_.now();
  SW_ASSIGN(const WallTime time, read_filer_clock_());
  const bool went_back = calibrated_ && time + kLate / 2 < filer_time_at(asked_at);
  // The clock was read before the answer came, so filer_time_at() errs on the early side.
  read_ = time;
  read_at_ = clock_.now();
  calibrated_ = true;
  if (went_back) return fail(Errc::kStale, "the filer's clock has gone back");
  return time;
}

Result<bool> StreamLag::is_on_time(WallTime stamp) {
  const Instant now = clock_.now();
  // A stamp from the future means a clock that has gone ahead, which would hide lateness from then on.
  const bool plausible = std::chrono::abs(stamp - filer_time_at(now)) <= kLate;
  if (!plausible && now >= read_at_ + kLate) SW_TRY(calibrate());
  return stamp + kLate >= filer_time_at(now);
}

}  // namespace sw
