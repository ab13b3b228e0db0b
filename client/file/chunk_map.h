#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "client/meta/entry.h"
#include "common/base/interval_map.h"

namespace sw {

// Which chunk supplies each byte of a file. Immutable, so safe from any thread.
class ChunkMap {
 public:
  // A run of the file that one chunk supplies.
  struct Extent {
    ByteRange range;
    const Chunk* chunk = nullptr;        // lives as long as the map
    std::uint64_t visible_in_chunk = 0;  // over all of that chunk's extents

    ByteRange in_chunk() const { return {range.offset - chunk->range.offset, range.length}; }
  };

  // `chunks` holds no manifests.
  explicit ChunkMap(std::vector<Chunk> chunks);

  // The first `max` extents inside `range`, clipped to it and in order. What lies between them is a hole.
  std::vector<Extent> extents(ByteRange range, std::size_t max = SIZE_MAX) const;

 private:
  std::vector<Chunk> chunks_;
  std::vector<std::uint64_t> visible_;
  IntervalMap<std::size_t> owners_;  // indexes into the two above
};

using ManifestReader = std::function<Result<std::shared_ptr<const std::vector<Chunk>>>(const Chunk& manifest)>;

inline constexpr int kMaxManifestDepth = 8;
inline constexpr std::size_t kMaxManifests = 16'384;

// Replaces every manifest by its members, reading each only once. kCorrupt if they loop, pass the limits above, or list
// more chunks than a ChunkMap can hold in `memory` bytes.
Result<std::vector<Chunk>> expand_manifests(const std::vector<Chunk>& chunks, const ManifestReader& read_manifest,
                                            std::uint64_t memory);

}  // namespace sw
