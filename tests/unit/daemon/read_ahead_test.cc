#include "client/file/read_ahead.h"

#include <doctest/doctest.h>

#include <random>

namespace sw {
namespace {

constexpr std::uint64_t kRequest = 128 * kKiB;

TEST_CASE("a look at a header fetches nothing ahead") {
  ReadAhead ahead(32 * kMiB);
  const auto advice = ahead.on_read({0, 16 * kKiB});
  CHECK(advice.streaming);
  CHECK(advice.ahead.empty());
}

TEST_CASE("random reads are never taken for a stream") {
  ReadAhead ahead(32 * kMiB);
  std::mt19937 random(1);
  for (int i = 0; i < 20000; ++i) {
    REQUIRE_FALSE(ahead.on_read({(1 + random() % 4096) * 4 * kKiB, 4 * kKiB}).streaming);
  }
}

TEST_CASE("streams are advised every byte once, and outlast random reads between them") {
  ReadAhead ahead(32 * kMiB);
  std::mt19937 random(1);
  std::array<std::uint64_t, 4> advised_to{};
  for (std::uint64_t step = 0; step < 200; ++step) {
    for (std::uint64_t stream = 0; stream < advised_to.size(); ++stream) {
      const auto advice = ahead.on_read({stream * kGiB + step * kRequest, kRequest});
      if (step >= 2) REQUIRE(advice.streaming);
      if (step >= 3) REQUIRE(advice.ahead.offset == advised_to.at(stream));
      advised_to.at(stream) = advice.ahead.end();
      for (int i = 0; i < 10 && step >= 3; ++i) ahead.on_read({8 * kGiB + random() % kGiB, 4 * kKiB});
    }
  }
}

TEST_CASE("the window grows with stalls up to its limit, and shrinks for want of memory") {
  ReadAhead ahead(32 * kMiB);
  ReadAhead::Advice advice;
  std::uint64_t at = 0;
  for (; at < 64 * kMiB; at += kRequest) {
    advice = ahead.on_read({at, kRequest});
    ahead.on_stall(advice);
  }
  CHECK(advice.ahead.end() == at + 32 * kMiB);

  ahead.on_shortfall(advice, at + kMiB, true);
  CHECK(ahead.on_read({at, kRequest}).ahead == ByteRange::between(at + kMiB, at + kRequest + 16 * kMiB));
}

}  // namespace
}  // namespace sw
