#include "daemon/filer/entry.h"

#include "common/base/hash.h"

namespace sw {

std::uint64_t Content::fingerprint() const {
  std::uint64_t sum = stable_hash(inline_bytes, {size, remote_only ? 1U : 0U});
  for (const Chunk& chunk : chunks) {
    sum += stable_hash({}, {raw(chunk.id.volume), raw(chunk.id.needle), raw(chunk.id.cookie), chunk.range.offset,
                            chunk.range.length, static_cast<std::uint64_t>(chunk.stamp)});
  }
  return sum;
}

}  // namespace sw
