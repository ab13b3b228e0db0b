#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/result.h"

namespace sw {

// A CRC32C for each block of a chunk, by which a range can be checked without the rest. docs/checksums.md has the
// format in which a needle stores them.
class BlockSums {
 public:
  // A volume server sends all of a needle's sums with every range of it, so they are kept few, and their header short
  // enough for any proxy. The largest block divides every size that a long chunk is streamed in.
  static constexpr std::uint64_t kMinBlock = 16 * kKiB;
  static constexpr std::uint64_t kMaxBlock = kMiB;
  static constexpr std::uint64_t kDefaultBlockCount = 256;

  // A chunk of one block is always read whole, and the needle's own CRC covers that.
  static bool are_needed(std::uint64_t chunk_length) { return chunk_length > kMinBlock; }

  // The whole blocks that `range` touches.
  static ByteRange blocks_around(ByteRange range, std::uint64_t chunk_length);

  // Nothing if the text is damaged, of an unknown version, or for another length, as after another client's truncate.
  static std::optional<BlockSums> parse(std::string_view text, std::uint64_t chunk_length);

  // Sums of no bytes yet. Append all of the chunk before any other use.
  explicit BlockSums(std::uint64_t chunk_length);

  // Ignores what goes beyond the chunk's length.
  void append(Bytes bytes);
  std::uint64_t appended() const { return appended_; }

  std::string str() const;

  // `blocks` are the chunk's bytes from `offset`. kCorrupt unless they are whole blocks, and right.
  Status check(std::uint64_t offset, Bytes blocks) const;

  std::uint64_t heap_bytes() const { return sums_.capacity() * sizeof(std::uint32_t); }

 private:
  std::uint64_t length_;
  std::uint64_t appended_ = 0;
  std::vector<std::uint32_t> sums_;
};

}  // namespace sw
