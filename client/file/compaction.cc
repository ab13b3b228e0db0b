#include "client/file/compaction.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace sw {
namespace {

// A merge stores the holes that it spans as zeros.
constexpr std::uint64_t kMaxGrowth = 4;

constexpr std::uint64_t kCoveredPart = 8;
constexpr std::uint64_t kPage = 4 * kKiB;

struct Share {
  std::uint64_t bytes = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

std::uint64_t total_length(const std::vector<Chunk>& chunks) {
  std::uint64_t bytes = 0;
  for (const Chunk& chunk : chunks) bytes += chunk.range.length;
  return bytes;
}

// Each once, by the offset of its first visible byte.
std::vector<const Chunk*> visible_in(const ChunkMap& map) {
  std::vector<const Chunk*> visible;
  std::unordered_set<const Chunk*> split;  // few chunks have several extents
  for (const ChunkMap::Extent& extent : map.extents({0, kMaxFileSize})) {
    if (extent.range.length == extent.visible_in_chunk || split.insert(extent.chunk).second) {
      visible.push_back(extent.chunk);
    }
  }
  return visible;
}

}  // namespace

MergePolicy merge_policy(const std::vector<Chunk>& chunks, std::uint64_t window_size) {
  return chunks.size() > total_length(chunks) / window_size + kMaxExtraChunks ? MergePolicy::kShortenList
                                                                              : MergePolicy::kSaveSpace;
}

std::optional<ByteRange> range_to_merge(const ChunkMap& map, ByteRange window, MergePolicy policy) {
  std::vector<Share> shares;
  std::unordered_map<const Chunk*, std::size_t> index;
  for (const ChunkMap::Extent& extent : map.extents(window)) {
    const auto [at, first] = index.emplace(extent.chunk, shares.size());
    if (first) shares.push_back({.begin = extent.range.offset});
    shares[at->second].bytes += extent.range.length;
    shares[at->second].end = extent.range.end();
  }
  if (shares.size() <= kMaxChunksPerWindow) return std::nullopt;

  std::ranges::sort(shares, {}, [](const Share& share) { return std::pair(share.bytes, share.begin); });
  Share merged = shares.front();
  std::uint64_t taken_in = std::max(merged.bytes, kPage);
  for (std::size_t i = 1; i < shares.size(); ++i) {
    if (shares.size() - i < kMaxChunksPerWindow / 2 && shares[i].bytes > merged.bytes) break;
    merged = {merged.bytes + shares[i].bytes, std::min(merged.begin, shares[i].begin),
              std::max(merged.end, shares[i].end)};
    taken_in += std::max(shares[i].bytes, kPage);
  }
  const ByteRange range = ByteRange::between(merged.begin, merged.end);
  if (policy == MergePolicy::kSaveSpace && range.length > kMaxMergeAmplification * taken_in) return std::nullopt;
  std::uint64_t data = 0;
  for (const ChunkMap::Extent& extent : map.extents(range)) data += extent.range.length;
  if (range.length > kMaxGrowth * data) return std::nullopt;
  return range;
}

bool is_much_covered(const std::vector<Chunk>& chunks) {
  const ChunkMap map(chunks);
  const auto live = visible_in(map);
  std::uint64_t live_bytes = 0;
  for (const Chunk* chunk : live) live_bytes += chunk->range.length;
  const std::uint64_t bytes = total_length(chunks);
  return (bytes - live_bytes) * kCoveredPart >= bytes || (chunks.size() - live.size()) * kCoveredPart >= chunks.size();
}

std::vector<Chunk> visible_chunks(const std::vector<Chunk>& chunks) {
  const ChunkMap map(chunks);
  std::vector<Chunk> visible;
  for (const Chunk* chunk : visible_in(map)) visible.push_back(*chunk);
  return visible;
}

}  // namespace sw
