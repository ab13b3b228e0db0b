#pragma once

#include <array>

#include "common/telemetry/counter.h"

namespace sw::telemetry {

// The upper bounds of the latency histogram's buckets. One more takes the rest.
inline constexpr std::array<std::uint64_t, 19> kLatencyBoundsInMicroseconds = {
    10,     25,     50,      100,     250,     500,       1'000,     2'500,     5'000,     10'000,
    25'000, 50'000, 100'000, 250'000, 500'000, 1'000'000, 2'500'000, 5'000'000, 10'000'000};
inline constexpr std::size_t kLatencyBuckets = kLatencyBoundsInMicroseconds.size() + 1;

// One attempt to read or to write.
struct IoSample {
  std::uint64_t requested = 0;
  std::uint64_t transferred = 0;
  bool failed = false;
  Instant began;
  Instant ended;
  Duration queued{};  // before it began
};

struct IoTotals {
  std::uint64_t bytes_requested = 0;
  std::uint64_t bytes_transferred = 0;
  std::uint64_t operations = 0;
  std::uint64_t errors = 0;
  std::uint64_t latency_ns = 0;
  std::uint64_t queue_wait_ns = 0;
  std::uint64_t last_activity_ns = 0;  // since 1970; 0 for never
  std::array<std::uint64_t, kLatencyBuckets> latency_histogram{};

  IoTotals& operator+=(const IoTotals& more);
};

// Of reads, or of writes. Safe from any thread.
class IoCounters {
 public:
  void count(const IoSample& sample);
  void add_to(IoTotals& totals) const;

 private:
  Counter requested_;
  Counter transferred_;
  Counter errors_;
  Counter latency_;
  Counter queue_wait_;
  std::atomic<Instant> last_activity_{};
  std::array<Counter, kLatencyBuckets> by_latency_;
};

// What this thread's next operation has waited so far for a thread, a buffer or room. Taking it starts again from 0.
void note_queue_wait(Duration waited);
Duration take_queue_wait();

}  // namespace sw::telemetry
