#pragma once

#include <memory>
#include <tuple>

#include "client/chunks/block_sums.h"
#include "client/meta/entry.h"
#include "common/base/lru_cache.h"
#include "common/base/sharded.h"

namespace sw {

struct RangeChecking {
  bool enabled = true;
  std::uint64_t memory = 16 * kMiB;  // for the sums of needles that have none stored
};

// Checks parts of chunks by their block sums. Those that a needle stores come with each part. For any other needle,
// it remembers sums that were taken while all of it passed its CRC. Safe from any thread.
//
//   unknown --(a part comes without sums)--> lacking --(it is read whole)--> remembered
//   either --(least recently used)--> unknown
class RangeChecker {
 public:
  explicit RangeChecker(RangeChecking options) : options_(options) {}

  // What has to be fetched for `range` of the chunk to be checked.
  ByteRange align_to_blocks(const Chunk& chunk, ByteRange range) const;

  // kNoChecksum if the chunk is known to be lacking, so that a part of it would be fetched in vain.
  Status can_check(const Chunk& chunk);

  // For a block-aligned range, and the sums that the server sent with it, if any. kCorrupt or kNoChecksum.
  Status check(const Chunk& chunk, std::uint64_t offset, Bytes bytes, std::string_view stored_sums);

  // For all of the chunk, once it has passed its CRC. It costs nothing unless the chunk is lacking.
  void learn(const Chunk& chunk, Bytes bytes);
  void remember(const Chunk& chunk, BlockSums sums);

 private:
  using Key = std::tuple<FileId, std::uint64_t, std::uint64_t>;
  using SumsPtr = std::shared_ptr<const BlockSums>;  // null for a chunk that is lacking

  static constexpr std::size_t kShards = 16;

  static Key key_of(const Chunk& chunk) { return {chunk.id, chunk.generation(), chunk.range.length}; }
  std::optional<SumsPtr> find(const Chunk& chunk);
  void store(const Chunk& chunk, SumsPtr sums);

  const RangeChecking options_;
  Sharded<LruCache<Key, SumsPtr>, kShards> shards_;
};

}  // namespace sw
