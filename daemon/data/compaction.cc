#include "daemon/data/compaction.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace sw {
namespace {

// A merge stores the holes that it spans as zeros.
constexpr std::uint64_t kMostGrowth = 4;

constexpr std::uint64_t kCoveredPart = 8;

struct Share {
  std::uint64_t bytes = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

}  // namespace

std::optional<ByteRange> range_to_merge(const ChunkMap& map, ByteRange window) {
  std::vector<Share> shares;
  std::unordered_map<const Chunk*, std::size_t> index;
  for (const ChunkMap::Extent& extent : map.extents(window)) {
    const auto [at, first] = index.emplace(extent.chunk, shares.size());
    if (first) shares.push_back({.begin = extent.range.offset});
    shares[at->second].bytes += extent.range.length;
    shares[at->second].end = extent.range.end();
  }
  if (shares.size() <= kMostChunksPerWindow) return std::nullopt;

  std::ranges::sort(shares, {}, [](const Share& share) { return std::pair(share.bytes, share.begin); });
  Share merged = shares.front();
  for (std::size_t i = 1; i < shares.size(); ++i) {
    if (shares.size() - i < kMostChunksPerWindow / 2 && shares[i].bytes > merged.bytes) break;
    merged = {merged.bytes + shares[i].bytes, std::min(merged.begin, shares[i].begin),
              std::max(merged.end, shares[i].end)};
  }
  const ByteRange range = ByteRange::between(merged.begin, merged.end);
  std::uint64_t data = 0;
  for (const ChunkMap::Extent& extent : map.extents(range)) data += extent.range.length;
  if (range.length > kMostGrowth * data) return std::nullopt;
  return range;
}

bool is_much_covered(const std::vector<Chunk>& chunks) {
  const ChunkMap map(chunks);
  std::unordered_set<const Chunk*> live;
  std::uint64_t live_bytes = 0;
  for (const ChunkMap::Extent& extent : map.extents({0, kLargestFile})) {
    if (live.insert(extent.chunk).second) live_bytes += extent.chunk->range.length;
  }
  std::uint64_t bytes = 0;
  for (const Chunk& chunk : chunks) bytes += chunk.range.length;
  return (bytes - live_bytes) * kCoveredPart >= bytes || (chunks.size() - live.size()) * kCoveredPart >= chunks.size();
}

}  // namespace sw
