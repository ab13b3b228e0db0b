#include "client/file/chunk_map.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

namespace sw {
namespace {

Chunk chunk(std::uint64_t needle, ByteRange range, std::int64_t stamp) {
  return {.id = {.needle = NeedleId{needle}}, .range = range, .stamp = stamp};
}

// For each byte of the file: which needle it comes from, and from where in it. Zeros for a hole.
using Origins = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

TEST_CASE("the map agrees with painting a byte array in stamp order") {
  constexpr std::uint64_t kSize = 300;
  for (unsigned seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto any_range = [&] {
      const std::uint64_t offset = random() % kSize;
      return ByteRange{offset, random() % (std::min<std::uint64_t>(kSize - offset, 1U << random() % 9) + 1)};
    };
    Origins model(kSize);
    std::vector<Chunk> chunks;
    for (std::uint64_t needle = 1, count = random() % 40; needle <= count; ++needle) {
      const ByteRange range = any_range();
      chunks.push_back(chunk(needle, range, static_cast<std::int64_t>(needle)));
      for (std::uint64_t i = 0; i < range.length; ++i) model[range.offset + i] = {needle, i};
    }
    std::ranges::shuffle(chunks, random);
    const ChunkMap map(chunks);

    for (const ByteRange asked : {ByteRange{0, kSize}, any_range(), any_range(), any_range()}) {
      Origins expected(kSize);
      for (std::uint64_t at = asked.offset; at < asked.end(); ++at) expected[at] = model[at];
      Origins found(kSize);
      std::uint64_t reached = asked.offset;
      for (const ChunkMap::Extent& extent : map.extents(asked)) {
        const std::uint64_t needle = raw(extent.chunk->id.needle);
        REQUIRE(extent.range.offset >= std::exchange(reached, extent.range.end()));
        REQUIRE(extent.visible_in_chunk == std::ranges::count(model, needle, &Origins::value_type::first));
        for (std::uint64_t i = 0; i < extent.range.length; ++i) {
          found.at(extent.range.offset + i) = {needle, extent.in_chunk().offset + i};
        }
      }
      REQUIRE(found == expected);
    }
  }
}

TEST_CASE("of two chunks with one stamp, the one that starts earlier wins") {
  const ChunkMap map({chunk(2, {5, 10}, 7), chunk(1, {0, 10}, 7)});
  CHECK(map.extents({9, 1}).at(0).chunk->id.needle == NeedleId{1});
}

TEST_CASE("a manifest that lists itself is an error") {
  Chunk manifest = chunk(1, {0, 10}, 0);
  manifest.manifest = true;
  const auto expanded = expand_manifests(
      {manifest}, [](const Chunk& self) { return std::make_shared<const std::vector<Chunk>>(2, self); }, kMiB);
  CHECK(expanded.failed_with(Errc::kCorrupt));
}

TEST_CASE("a file may have only so many manifests") {
  std::vector<Chunk> manifests;
  while (manifests.size() <= kMaxManifests) {
    manifests.push_back({.id = {.needle = NeedleId{manifests.size()}}, .manifest = true});
  }
  const auto read = [](const Chunk& /*manifest*/) { return std::make_shared<const std::vector<Chunk>>(1); };
  CHECK(expand_manifests(manifests, read, kGiB).failed_with(Errc::kCorrupt));
  manifests.pop_back();
  CHECK(expand_manifests(manifests, read, kGiB)->size() == kMaxManifests);
}

}  // namespace
}  // namespace sw
