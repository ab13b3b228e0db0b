#pragma once

#include <functional>

#include "common/base/clock.h"
#include "common/base/result.h"

namespace sw {

// Tells whether the messages of one event stream arrive on time. They are stamped by the filer's clock, which may drift
// or be set, so one that looks late is judged only after that clock has been read again. For one thread.
class StreamLag {
 public:
  using ReadFilerClock = std::function<Result<WallTime>()>;

  // A message that is later than this shows that the stream is behind.
  static constexpr Duration kLate = std::chrono::seconds(1);

  // `clock` must outlive it.
  StreamLag(ReadFilerClock read_filer_clock, const Clock& clock)
      : read_filer_clock_(std::move(read_filer_clock)), clock_(clock) {}

  // Reads the filer's clock. kStale if that has gone back since the last reading: the filer then stamps new events
  // earlier than the point that the stream has reached, and does not send them.
  Result<WallTime> calibrate();

  // For a message that has just arrived. Fails as calibrate() does.
  Result<bool> is_on_time(WallTime stamp);

 private:
  WallTime filer_time_at(Instant now) const { return read_ + (now - read_at_); }

  const ReadFilerClock read_filer_clock_;
  const Clock& clock_;
  WallTime read_;
  Instant read_at_;
  bool calibrated_ = false;
};

}  // namespace sw
