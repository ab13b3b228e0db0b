#include <doctest/doctest.h>

#include <thread>

#include "common/telemetry/io_counters.h"
#include "common/telemetry/session.h"
#include "common/telemetry/trace.h"

namespace sw::telemetry {
namespace {

using namespace std::chrono_literals;

TEST_CASE("threads lose no count, and keys beyond the limit share one set") {
  Keyed<std::string, IoCounters> keyed(3, "others");
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (int key = 0; key < 500; ++key) keyed.of(std::to_string(key % 5))->count({.transferred = 1ULL << 33});
    });
  }
  threads.clear();
  IoTotals totals;
  for (const auto& [key, counters] : keyed.all()) counters->add_to(totals);
  CHECK(totals.operations == 2000);
  CHECK(totals.bytes_transferred == 2000ULL << 33);
  CHECK(keyed.all().size() == 4);
  CHECK(keyed.find("others"));
}

TEST_CASE("a latency goes in the first bucket whose bound it does not pass") {
  IoCounters counters;
  const Instant start = system_clock().now();
  for (const Duration took : {Duration(10us), Duration(10us + 1ns), Duration(1h)})
    counters.count({.began = start, .ended = start + took});
  IoTotals totals;
  counters.add_to(totals);
  CHECK(totals.latency_histogram.at(0) == 1);
  CHECK(totals.latency_histogram.at(1) == 1);
  CHECK(totals.latency_histogram.back() == 1);
}

TEST_CASE("a session that is left to the reaper outlives its scope") {
  std::shared_ptr<const void> reaper;
  {
    const Session session("peer", {}, 7, {});
    CHECK(Session::all().at(0).state == SessionState::kUnknown);
    reaper = Session::leave_to_reaper();
    Session::advance(SessionState::kCompleting);
  }
  CHECK(Session::all().at(0).state == SessionState::kReaping);
  reaper.reset();
  CHECK(Session::all().empty());
}

TEST_CASE("a trace that is not taken is bounded, and says what it has dropped") {
  CHECK_FALSE(tracing());
  TraceListener listener;
  for (std::size_t count = 0; count < TraceListener::kMaxWaiting + 5; ++count) trace({});
  const auto batch = listener.take();
  CHECK(batch.events.size() == TraceListener::kMaxWaiting);
  CHECK(batch.dropped == 5);
}

}  // namespace
}  // namespace sw::telemetry
