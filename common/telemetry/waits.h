// What this process has waited for, and what its caches have spared it. Safe from any thread.
#pragma once

#include <array>
#include <cstdint>

#include "common/base/clock.h"

namespace sw::telemetry {

enum class Wait { kFiler, kPrepare, kRdmaRead, kHttp, kBuffers };
inline constexpr std::array kWaitNames = {"filer", "prepare", "rdma_read", "http", "buffers"};

struct WaitTotals {
  std::uint64_t count = 0;
  std::uint64_t nanoseconds = 0;
};

void count_wait(Wait on, Duration time);
WaitTotals totals_of(Wait on);

// Counts its own life as a wait.
class Waiting {
 public:
  explicit Waiting(Wait on) : on_(on) {}
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { count_wait(on_, so_far()); }

  Duration so_far() const { return std::chrono::steady_clock::now() - since_; }

 private:
  const Wait on_;
  const Instant since_ = std::chrono::steady_clock::now();
};

enum class Cache { kMemory, kDisk };
inline constexpr std::array kCacheNames = {"memory", "disk"};

struct CacheTotals {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t hit_bytes = 0;
};

void count_hit(Cache cache, std::uint64_t bytes);
void count_miss(Cache cache);
CacheTotals totals_of(Cache cache);

}  // namespace sw::telemetry
