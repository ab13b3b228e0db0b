#include "client/chunks/rdma/capability_cache.h"

#include <doctest/doctest.h>

#include <algorithm>

namespace sw {
namespace {

using namespace std::chrono_literals;
using Also = CapabilityCache::Also;
using Ids = std::vector<LeaseId>;

constexpr Instant kStart = Instant() + 1h;

FileId needle(std::uint64_t number) {
  return {VolumeId{1}, NeedleId{number}, Cookie{9}};
}

void grant(CapabilityCache& cache, std::uint64_t number, ByteRange range = {0, 100}, Instant asked = kStart) {
  cache.add({needle(number), range},
            {.remote = {0, 0, range.length}, .offset = range.offset, .lease = LeaseId{number}, .lease_time = 10s},
            asked);
}

TEST_CASE("a capability serves its own range and cookie, until the last quarter of its lease") {
  CapabilityCache cache;
  grant(cache, 1, {50, 100});
  CHECK(cache.use({needle(1), {50, 100}}, kStart));
  CHECK(cache.use({needle(1), {149, 1}}, kStart + 7499ms));
  CHECK_FALSE(cache.use({needle(1), {149, 1}}, kStart + 7500ms));
  CHECK_FALSE(cache.use({needle(1), {49, 2}}, kStart));
  CHECK_FALSE(cache.use({needle(1), {149, 2}}, kStart));
  CHECK_FALSE(cache.use({{VolumeId{1}, NeedleId{1}, Cookie{8}}, {50, 1}}, kStart));
}

TEST_CASE("a file id that is handed out again does not get the earlier needle's capability") {
  CapabilityCache cache;
  grant(cache, 1);
  const NeedleRange again{needle(1), {0, 100}, 5};
  CHECK_FALSE(cache.covers(again, kStart));
  CHECK_FALSE(cache.use(again, kStart));
  cache.add(again, {.remote = {0, 0, 100}, .lease = LeaseId{2}, .lease_time = 10s}, kStart);
  CHECK(cache.use(again, kStart)->lease == LeaseId{2});
  CHECK(cache.use({needle(1), {0, 100}}, kStart)->lease == LeaseId{1});
}

TEST_CASE("leases are handed back by how they were used") {
  CapabilityCache cache;
  for (std::uint64_t number = 1; number <= 3; ++number) grant(cache, number);
  cache.use({needle(1), {0, 100}}, kStart);
  cache.use({needle(2), {10, 10}}, kStart);
  CHECK(cache.take_finished(kStart, Also::kNothing) == Ids{LeaseId{1}});

  SUBCASE("when idle") {
    CHECK(cache.take_finished(kStart, Also::kUnread) == Ids{LeaseId{3}});
  }
  SUBCASE("beyond the share") {
    CHECK(cache.take_finished(kStart, Also::kNothing, 100) == Ids{LeaseId{3}});
  }
  SUBCASE("near their end") {
    CHECK(cache.take_finished(kStart + 8s, Also::kNothing).size() == 2);
  }
}

TEST_CASE("a lease is not handed back under a READ") {
  CapabilityCache cache;
  grant(cache, 1);
  auto held = cache.use({needle(1), {0, 100}}, kStart);
  CHECK(cache.take_finished(kStart + 1min, Also::kUnread).empty());
  held.reset();
  CHECK(cache.take_finished(kStart, Also::kNothing) == Ids{LeaseId{1}});
}

TEST_CASE("beyond its limits the cache sheds the least recently used") {
  for (const std::uint64_t length : {std::uint64_t{100}, 4 * kMiB}) {
    CapabilityCache cache;
    const std::uint64_t max = std::min(CapabilityCache::kMaxLeases, CapabilityCache::kMaxLeasedBytes / length);
    for (std::uint64_t number = 1; number <= max; ++number) grant(cache, number, {0, length}, kStart + number * 1us);
    CHECK(cache.take_finished(kStart + 1s, Also::kNothing).empty());

    cache.use({needle(1), {0, 1}}, kStart + 1s);
    grant(cache, max + 1, {0, length}, kStart + 1s);
    const Ids shed = cache.take_finished(kStart + 1s, Also::kNothing);
    REQUIRE(shed.size() == max / 4 + 1);
    CHECK(shed.front() == LeaseId{2});
    CHECK(cache.covers({needle(1), {0, 1}}, kStart + 1s));
  }
}

TEST_CASE("refusals are remembered briefly, and as widely as they hold") {
  CapabilityCache cache;
  cache.remember(needle(1), Refusal::kGzip, kStart);
  cache.remember(needle(2), Refusal::kBusy, kStart);
  cache.remember(needle(3), Refusal::kOutOfRange, kStart);
  CHECK(cache.refusal(needle(1), kStart) == Refusal::kGzip);
  CHECK_FALSE(cache.refusal(needle(2), kStart));
  CHECK_FALSE(cache.refusal(needle(3), kStart));

  cache.remember(needle(4), Refusal::kVolumeNotRegistered, kStart);
  CHECK(cache.refusal(needle(5), kStart) == Refusal::kVolumeNotRegistered);
  CHECK_FALSE(cache.refusal({VolumeId{2}, NeedleId{4}, Cookie{9}}, kStart));
  CHECK_FALSE(cache.refusal(needle(1), kStart + CapabilityCache::kRefusalLifetime));
}

}  // namespace
}  // namespace sw
