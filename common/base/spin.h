#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "common/base/clock.h"

namespace sw {

// Polls for an answer that is about to come, since sleeping and being woken can take as long as a nearby server does.
// Keep one for each kind of wait. Safe from any thread.
//
// A thread polls only while no other in the process waits through a Spinner, so never under load; and ever more rarely
// while polling is in vain, as for a distant server.
class Spinner {
 public:
  explicit constexpr Spinner(Duration longest) : longest_(longest) {}

  // Calls `poll` until it says true or polling is over, and in that case `sleep`.
  void wait(const std::function<bool()>& poll, const std::function<void()>& sleep);

 private:
  bool spin(const std::function<bool()>& poll);

  const Duration longest_;
  std::atomic<std::uint32_t> failures_ = 0;  // in a row
  std::atomic<std::int32_t> rest_ = 0;       // waits to go without
};

}  // namespace sw
