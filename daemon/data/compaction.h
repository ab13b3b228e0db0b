#pragma once

#include <optional>

#include "daemon/data/chunk_map.h"

namespace sw {

// A window of the chunk size may be made up of this many chunks before some are merged.
inline constexpr std::size_t kMostChunksPerWindow = 16;

// The part of `window` to rewrite as one chunk, if any. It takes in the smallest chunks and spares those that are
// larger than all of these together, so a byte that is appended is rewritten only a few times.
std::optional<ByteRange> range_to_merge(const ChunkMap& map, ByteRange window);

// Whether the chunks that later ones cover entirely make up an eighth of all, by size or by number. That much pays for
// rebuilding a file's manifests without them.
bool is_much_covered(const std::vector<Chunk>& chunks);

}  // namespace sw
