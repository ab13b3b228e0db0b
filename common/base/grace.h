#pragma once

#include <atomic>

#include "common/base/clock.h"

namespace sw {

// A time in which no new lease is granted or asked for. Safe from any thread.
class Grace {
 public:
  // Replaces any earlier one. Instant::max() is until further notice, and a time that has passed ends it.
  void hold_until(Instant end) { end_ = end; }

  bool holds() const;
  Instant end() const { return end_; }

 private:
  std::atomic<Instant> end_{};
};

}  // namespace sw
