#include "daemon/data/chunk_map.h"

#include <algorithm>
#include <tuple>

namespace sw {
namespace {

struct Expansion {
  const ManifestReader& read_manifest;
  std::vector<Chunk> plain;
  std::size_t seen = 0;

  Status add(const std::vector<Chunk>& chunks, int depth) {
    seen += chunks.size();
    if (seen > kMostChunks) return fail(Errc::kCorrupt, "the file has over {} chunks", kMostChunks);
    for (const Chunk& chunk : chunks) {
      if (!chunk.manifest) {
        plain.push_back(chunk);
        continue;
      }
      if (depth == kDeepestManifest) {
        return fail(Errc::kCorrupt, "manifest {} loops or is nested over {} deep", chunk.id, kDeepestManifest);
      }
      SW_ASSIGN(const auto members, read_manifest(chunk));
      SW_TRY(add(members, depth + 1));
    }
    return {};
  }
};

}  // namespace

ChunkMap::ChunkMap(std::vector<Chunk> chunks) : chunks_(std::move(chunks)), visible_(chunks_.size()) {
  // Losers first. Of two with one stamp, SeaweedFS keeps the one that starts earlier.
  std::ranges::sort(chunks_, [](const Chunk& a, const Chunk& b) {
    return std::tie(a.stamp, b.range.offset, a.id) < std::tie(b.stamp, a.range.offset, b.id);
  });
  for (std::size_t i = 0; i < chunks_.size(); ++i) {
    if (!chunks_[i].is_anchor()) owners_.assign(chunks_[i].range, i);
  }
  owners_.for_each({0, kLargestFile}, [&](const auto& piece) {
    visible_[piece.source] += piece.range.length;
    return true;
  });
}

std::vector<ChunkMap::Extent> ChunkMap::extents(ByteRange range, std::size_t most) const {
  std::vector<Extent> found;
  owners_.for_each(range, [&](const auto& piece) {
    found.push_back({piece.range, &chunks_[piece.source], visible_[piece.source]});
    return found.size() < most;
  });
  return found;
}

Result<std::vector<Chunk>> expand_manifests(const std::vector<Chunk>& chunks, const ManifestReader& read_manifest) {
  Expansion expansion{read_manifest};
  SW_TRY(expansion.add(chunks, 0));
  return std::move(expansion.plain);
}

}  // namespace sw
