// When to store small chunks anew as one. A long chunk list slows every commit and every read of a file, but a merge
// stores all bytes between the chunks again, and the old ones take room until their volume is vacuumed.
#pragma once

#include <optional>

#include "client/file/chunk_map.h"

namespace sw {

// A window of the chunk size may be made up of this many chunks before a merge is considered.
inline constexpr std::size_t kMaxChunksPerWindow = 16;

// A merge may store this many times the bytes of the chunks that it takes in, each counted as a page at least.
inline constexpr std::uint64_t kMaxMergeAmplification = 6;

// Unless the file has this many chunks more than its bytes would fill windows.
inline constexpr std::size_t kMaxExtraChunks = 16'384;

enum class MergePolicy { kSaveSpace, kShortenList };

// For a file with these chunks, which include no manifest.
MergePolicy merge_policy(const std::vector<Chunk>& chunks, std::uint64_t window_size);

// The part of `window` to rewrite as one chunk, if any. It takes in the smallest chunks and spares those that are
// larger than all of these together, so a byte that is appended is rewritten only a few times.
std::optional<ByteRange> range_to_merge(const ChunkMap& map, ByteRange window, MergePolicy policy);

// Whether the chunks that later ones cover entirely make up an eighth of all, by size or by number. That much pays for
// rebuilding a file's manifests without them.
bool is_much_covered(const std::vector<Chunk>& chunks);

// Those that later ones do not cover entirely, by offset.
std::vector<Chunk> visible_chunks(const std::vector<Chunk>& chunks);

}  // namespace sw
