#include "client/file/chunk_map.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "common/base/parse.h"

namespace sw {
namespace {

// In a ChunkMap, with its piece of the file and the allocator's overhead.
std::uint64_t memory_for(const Chunk& chunk) {
  return sizeof chunk + 120 + chunk.etag.size() + chunk.cipher_key.size();
}

struct Expansion {
  const ManifestReader& read_manifest;
  const std::uint64_t memory;
  std::uint64_t used = 0;
  std::vector<Chunk> plain;
  std::unordered_map<FileId, bool> finished;  // for each manifest met so far

  Status add(std::vector<Chunk> chunks, int depth) {
    for (Chunk& chunk : chunks) {
      if (chunk.manifest) {
        SW_TRY(add_members(chunk, depth));
      } else {
        plain.push_back(std::move(chunk));
      }
    }
    return {};
  }

  Status add_members(const Chunk& manifest, int depth) {
    // Members carry their own offsets and stamps, so a second mention adds nothing.
    if (const auto [met, first] = finished.emplace(manifest.id, false); !first) {
      return met->second ? Status() : fail(Errc::kCorrupt, "manifest {} loops", manifest.id);
    }
    if (depth == kMaxManifestDepth) {
      return fail(Errc::kCorrupt, "manifest {} is nested over {} deep", manifest.id, kMaxManifestDepth);
    }
    if (finished.size() > kMaxManifests) return fail(Errc::kCorrupt, "the file has over {} manifests", kMaxManifests);
    SW_ASSIGN(const auto listed, read_manifest(manifest));
    std::vector<Chunk> members = *listed;
    for (Chunk& member : members) {
      used += memory_for(member);
      member.even_if_freed = manifest.even_if_freed;
    }
    if (used > memory) {
      return fail(Errc::kCorrupt, "the chunks in the file's manifests take over {} to list; raise --memory-budget",
                  format_size(memory));
    }
    SW_TRY(add(std::move(members), depth + 1));
    finished[manifest.id] = true;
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
  owners_.for_each({0, kMaxFileSize}, [&](const auto& piece) {
    visible_[piece.source] += piece.range.length;
    return true;
  });
}

std::vector<ChunkMap::Extent> ChunkMap::extents(ByteRange range, std::size_t max) const {
  std::vector<Extent> found;
  owners_.for_each(range, [&](const auto& piece) {
    found.push_back({piece.range, &chunks_[piece.source], visible_[piece.source]});
    return found.size() < max;
  });
  return found;
}

Result<std::vector<Chunk>> expand_manifests(const std::vector<Chunk>& chunks, const ManifestReader& read_manifest,
                                            std::uint64_t memory) {
  Expansion expansion{read_manifest, memory};
  SW_TRY(expansion.add(chunks, 0));
  return std::move(expansion.plain);
}

}  // namespace sw
