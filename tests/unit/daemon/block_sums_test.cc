#include "client/chunks/block_sums.h"

#include <doctest/doctest.h>

#include <random>

#include "client/chunks/range_checker.h"
#include "tests/unit/daemon/fake_cluster.h"

namespace sw {
namespace {

BlockSums sums_of(std::string_view bytes) {
  BlockSums sums(bytes.size());
  sums.append(as_bytes(bytes));
  return sums;
}

TEST_CASE("stored sums pass any range of the right bytes, and none with a flipped bit") {
  std::mt19937 random(1);
  for (const std::uint64_t length : {16 * kKiB + 1, 64 * kKiB, kMiB - 1, 4 * kMiB + 1}) {
    CAPTURE(length);
    const std::string bytes = testing::noise(length, 1);
    const auto sums = BlockSums::parse(sums_of(bytes).str(), length).value_or(BlockSums(0));
    for (int round = 0; round < 20; ++round) {
      const std::uint64_t offset = random() % length;
      const ByteRange asked{offset, 1 + random() % std::min(length - offset, 100 * kKiB)};
      const ByteRange range = BlockSums::blocks_around(asked, length);
      REQUIRE(range.intersect(asked) == asked);
      std::string blocks = bytes.substr(range.offset, range.length);
      CHECK(sums.check(range.offset, as_bytes(blocks)));
      blocks[random() % blocks.size()] ^= 1;
      CHECK(sums.check(range.offset, as_bytes(blocks)).failed_with(Errc::kCorrupt));
    }
  }
}

TEST_CASE("sums that are damaged, cut short or for another length are not used") {
  const std::string bytes = testing::noise(80 * kKiB, 1);
  const std::string text = sums_of(bytes).str();
  REQUIRE(BlockSums::parse(text, bytes.size()));
  CHECK_FALSE(BlockSums::parse(text, bytes.size() - 1));
  for (std::size_t at = 0; at < text.size(); ++at) {
    std::string damaged = text;
    damaged[at] = damaged[at] == 'A' ? 'B' : 'A';
    CHECK_FALSE(BlockSums::parse(damaged, bytes.size()));
    CHECK_FALSE(BlockSums::parse(text.substr(0, at), bytes.size()));
  }
}

TEST_CASE("remembered sums stay within their memory, and the least recently used go first") {
  const std::string bytes = testing::noise(2 * BlockSums::kMinBlock, 1);
  const auto chunk = [&](std::uint64_t needle) {
    return Chunk{.id = {.needle = NeedleId{needle}}, .range = {0, bytes.size()}};
  };
  RangeChecker checker({.memory = 64 * kKiB});
  const auto check = [&](std::uint64_t needle) { return checker.check(chunk(needle), 0, as_bytes(bytes), ""); };
  for (std::uint64_t needle = 1; needle <= 2000; ++needle) {
    REQUIRE(check(needle).failed_with(Errc::kNoChecksum));
    checker.learn(chunk(needle), as_bytes(bytes));
    REQUIRE(check(1));
  }
  CHECK(check(2000));
  CHECK(check(2).failed_with(Errc::kNoChecksum));
}

}  // namespace
}  // namespace sw
