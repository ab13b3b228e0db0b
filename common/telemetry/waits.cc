#include "common/telemetry/waits.h"

#include "common/telemetry/counter.h"
#include "common/seaweed/file_id.h"

namespace sw::telemetry {
namespace {

struct Counters {
  std::array<telemetry::Counter, kWaitNames.size()> waits, waited;
  std::array<telemetry::Counter, kCacheNames.size()> hits, misses, hit_bytes;
};

constinit telemetry::Spread<Counters, 32> counters;

}  // namespace

void count_wait(Wait on, Duration time) {
  Counters& local = counters.local();
  local.waits.at(raw(on)).add();
  local.waited.at(raw(on)).add(telemetry::in_nanoseconds(time));
}

WaitTotals totals_of(Wait on) {
  WaitTotals totals;
  for (const Counters& copy : counters) {
    totals.count += copy.waits.at(raw(on)).value();
    totals.nanoseconds += copy.waited.at(raw(on)).value();
  }
  return totals;
}

void count_hit(Cache cache, std::uint64_t bytes) {
  Counters& local = counters.local();
  local.hits.at(raw(cache)).add();
  local.hit_bytes.at(raw(cache)).add(bytes);
}

void count_miss(Cache cache) {
  counters.local().misses.at(raw(cache)).add();
}

CacheTotals totals_of(Cache cache) {
  CacheTotals totals;
  for (const Counters& copy : counters) {
    totals.hits += copy.hits.at(raw(cache)).value();
    totals.misses += copy.misses.at(raw(cache)).value();
    totals.hit_bytes += copy.hit_bytes.at(raw(cache)).value();
  }
  return totals;
}

}  // namespace sw::telemetry
