#include "common/ops/sink.h"

#include <doctest/doctest.h>

#include "common/base/interrupt.h"

namespace sw::ops {
namespace {

using namespace std::chrono_literals;

TEST_CASE("closing delivers what is waiting, in order") {
  std::string taken;
  Sink sink("test", 1min, [&](const std::string& message) {
    taken += message;
    return Status();
  });
  for (const char* message : {"a", "b", "c"}) sink.send(message);
  sink.close(system_clock().now() + 1min);
  CHECK(taken == "abc");
  CHECK(sink.sent() == 3);
}

TEST_CASE("a sink that hangs takes a bounded amount, and every message is accounted for") {
  Sink sink("test", 1min, [](const std::string& /*message*/) { return interruptible_sleep(1h); });
  for (int count = 0; count < 10; ++count) sink.send(std::string(Sink::kMostWaitingBytes / 4, 'x'));
  CHECK(sink.dropped() == 6);
  sink.close(system_clock().now());
  CHECK(sink.dropped() == 10);
  CHECK(sink.sent() == 0);
}

}  // namespace
}  // namespace sw::ops
