#include <doctest/doctest.h>

#include <atomic>

#include "common/base/interrupt.h"
#include "common/base/retry.h"
#include "common/base/spin.h"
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

TEST_CASE("an answer that polling finds is not slept for") {
  int polls = 0;
  Spinner(1h).wait([&] { return ++polls == 3; }, [] { FAIL("it slept"); });
  CHECK(polls == 3);
}

TEST_CASE("polling that is in vain grows rare, and comes back once it pays") {
  Spinner spinner(0s);
  int polls = 0;
  int sleeps = 0;
  for (int i = 0; i < 1000; ++i) spinner.wait([&] { return ++polls < 0; }, [&] { ++sleeps; });
  CHECK(sleeps == 1000);
  CHECK(polls < 20);

  sleeps = 0;
  for (int i = 0; i < 1000; ++i) spinner.wait([] { return true; }, [&] { ++sleeps; });
  CHECK(sleeps <= 256);
}

TEST_CASE("nobody polls while another waits") {
  Spinner spinner(0s);
  bool slept = false;
  const auto second = [&] { spinner.wait([] { return true; }, [&] { slept = true; }); };
  spinner.wait([] { return false; }, second);
  CHECK(slept);
}

}  // namespace
}  // namespace sw
