#pragma once

#include <chrono>

namespace sw {

using Duration = std::chrono::steady_clock::duration;
using Instant = std::chrono::steady_clock::time_point;
using WallTime = std::chrono::sys_time<std::chrono::nanoseconds>;

// The time, behind a seam so that tests of leases and expiry need not wait. Safe from any thread.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual Instant now() const = 0;
  virtual WallTime wall_time() const = 0;
};

const Clock& system_clock();

}  // namespace sw
