#include "common/telemetry/views/sink.h"

#include <doctest/doctest.h>

#include "common/base/interrupt.h"

namespace sw::telemetry {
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

TEST_CASE("while closing, a refusal costs one message and a passing failure none") {
  std::string taken;
  int tries = 0;
  Sink sink("test", 1min, [&](const std::string& message) -> Status {
    if (message == "refused") return Error{Errc::kIo, "HTTP 400"};
    if (message == "a" && ++tries == 1) return Error{Errc::kUnavailable, "HTTP 503"};
    taken += message;
    return {};
  });
  for (const char* message : {"refused", "a", "b"}) sink.send(message);
  sink.close(system_clock().now() + 1min);
  CHECK(taken == "ab");
  CHECK(sink.dropped() == 1);
}

TEST_CASE("a sink that hangs takes a bounded amount, and every message is accounted for") {
  Sink sink("test", 1min, [](const std::string& /*message*/) { return interruptible_sleep(1h); });
  for (int count = 0; count < 10; ++count) sink.send(std::string(Sink::kMaxWaitingBytes / 4, 'x'));
  CHECK(sink.dropped() == 6);
  sink.close(system_clock().now());
  CHECK(sink.dropped() == 10);
  CHECK(sink.sent() == 0);
}

}  // namespace
}  // namespace sw::telemetry
