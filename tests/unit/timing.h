// Time for the unit tests: a clock that they move, and a wait for other threads.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "common/base/clock.h"

namespace sw {

class FakeClock final : public Clock {
 public:
  static constexpr WallTime kStart{std::chrono::seconds(1'700'000'000)};

  Instant now() const override { return Instant(elapsed_.load()); }
  WallTime wall_time() const override { return kStart + elapsed_.load(); }
  void advance(Duration by) { elapsed_ = elapsed_.load() + by; }

 private:
  std::atomic<Duration> elapsed_{};
};

// Polls in real time. Only a failing test waits long.
inline bool eventually(const std::function<bool()>& condition) {
  const Instant deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

}  // namespace sw
