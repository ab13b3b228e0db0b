#include "common/telemetry/io_counters.h"

#include <algorithm>
#include <utility>

namespace sw::telemetry {
namespace {

thread_local Duration queue_wait;

}  // namespace

IoTotals& IoTotals::operator+=(const IoTotals& more) {
  bytes_requested += more.bytes_requested;
  bytes_transferred += more.bytes_transferred;
  operations += more.operations;
  errors += more.errors;
  latency_ns += more.latency_ns;
  queue_wait_ns += more.queue_wait_ns;
  last_activity_ns = std::max(last_activity_ns, more.last_activity_ns);
  std::ranges::transform(latency_histogram, more.latency_histogram, latency_histogram.begin(), std::plus());
  return *this;
}

void IoCounters::count(const IoSample& sample) {
  const std::uint64_t latency = in_nanoseconds(sample.ended - sample.began);
  const auto& bounds = kLatencyBoundsInMicroseconds;
  by_latency_.at(std::ranges::lower_bound(bounds, (latency + 999) / 1000) - bounds.begin()).add();
  requested_.add(sample.requested);
  transferred_.add(sample.transferred);
  errors_.add(sample.failed ? 1 : 0);
  latency_.add(latency);
  queue_wait_.add(in_nanoseconds(sample.queued));
  last_activity_.store(sample.ended, std::memory_order_relaxed);
}

void IoCounters::add_to(IoTotals& totals) const {
  totals.bytes_requested += requested_.value();
  totals.bytes_transferred += transferred_.value();
  totals.errors += errors_.value();
  totals.latency_ns += latency_.value();
  totals.queue_wait_ns += queue_wait_.value();
  for (std::size_t bucket = 0; bucket < kLatencyBuckets; ++bucket) {
    const std::uint64_t count = by_latency_.at(bucket).value();
    totals.latency_histogram.at(bucket) += count;
    totals.operations += count;
  }
  if (const Instant last = last_activity_.load(std::memory_order_relaxed); last != Instant()) {
    const Duration ago = system_clock().now() - last;
    const WallTime then = system_clock().wall_time() - ago;
    totals.last_activity_ns = std::max(totals.last_activity_ns, in_nanoseconds(then.time_since_epoch()));
  }
}

void note_queue_wait(Duration waited) {
  queue_wait += waited;
}

Duration take_queue_wait() {
  return std::exchange(queue_wait, {});
}

}  // namespace sw::telemetry
