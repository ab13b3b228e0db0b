#include <doctest/doctest.h>

#include <atomic>

#include "common/base/interrupt.h"
#include "common/base/retry.h"
#include "common/base/thread_pool.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

TEST_CASE("only an unavailable peer is tried again") {
  int attempts = 0;
  const Status status = retry_unavailable(
      system_clock(), 1h, [&]() -> Status { return Error{++attempts < 3 ? Errc::kUnavailable : Errc::kNotFound, ""}; });
  CHECK(status.failed_with(Errc::kNotFound));
  CHECK(attempts == 3);
}

TEST_CASE("retrying ends with the last failure, or with the interrupt") {
  const auto away = []() -> Status { return Error{Errc::kUnavailable, "away"}; };
  CHECK(retry_unavailable(system_clock(), 20ms, away).error().message == "away");

  std::stop_source interrupt;
  interrupt.request_stop();
  const InterruptScope scope(interrupt.get_token());
  CHECK(retry_unavailable(system_clock(), 1h, away).failed_with(Errc::kInterrupted));
}

TEST_CASE("a pool that ends interrupts its tasks, and drops none") {
  std::atomic<int> interrupted = 0;
  {
    ThreadPool pool("test", 2);
    for (int i = 0; i < 5; ++i) pool.submit([&] { interrupted += interruptible_sleep(1h) ? 0 : 1; });
  }
  CHECK(interrupted == 5);
}

}  // namespace
}  // namespace sw
