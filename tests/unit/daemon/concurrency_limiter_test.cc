#include "common/base/concurrency_limiter.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace sw {
namespace {

using namespace std::chrono_literals;

TEST_CASE("no more transfers run than there are permits") {
  ConcurrencyLimiter limiter(2, 1h);
  std::atomic<int> running = 0;
  std::atomic<bool> crowded = false;
  {
    std::vector<std::jthread> threads(8);
    std::ranges::generate(threads, [&] {
      return std::jthread([&] {
        for (int round = 0; round < 200; ++round) {
          const ConcurrencyLimiter::Permit permit(limiter);
          if (++running > 2) crowded = true;
          std::this_thread::yield();
          --running;
        }
      });
    });
  }
  CHECK_FALSE(crowded);
}

TEST_CASE("a slow transfer gives its permit up, but not before its time") {
  ConcurrencyLimiter limiter(1, 20ms);
  const Instant start = std::chrono::steady_clock::now();
  const ConcurrencyLimiter::Permit slow(limiter);
  const ConcurrencyLimiter::Permit next(limiter);
  CHECK(std::chrono::steady_clock::now() - start >= 20ms);
}

}  // namespace
}  // namespace sw
