#include "daemon/filer/entry.h"

#include "common/base/hash.h"

namespace sw {

Timestamp Timestamp::of(WallTime time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  return {whole.time_since_epoch().count(), static_cast<std::uint32_t>((time - whole).count())};
}

std::uint64_t Content::stored_bytes() const {
  if (remote_only) return size;
  std::uint64_t sum = inline_bytes.size();
  for (const Chunk& chunk : chunks) sum = std::min(size, sum + (chunk.is_anchor() ? 0 : chunk.range.length));
  return sum;
}

std::uint64_t Content::fingerprint() const {
  std::uint64_t sum = stable_hash(inline_bytes, {size, remote_only ? 1U : 0U});
  for (const Chunk& chunk : chunks) {
    sum += stable_hash(chunk.etag, {raw(chunk.id.volume), raw(chunk.id.needle), raw(chunk.id.cookie),
                                    chunk.range.offset, chunk.range.length, static_cast<std::uint64_t>(chunk.stamp)});
  }
  return sum;
}

}  // namespace sw
