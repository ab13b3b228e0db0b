#include "daemon/transport/range_checker.h"

namespace sw {
namespace {

std::uint64_t bytes_of(const std::shared_ptr<const BlockSums>& sums) {
  constexpr std::uint64_t kBookkeeping = 256;
  return kBookkeeping + (sums ? sums->heap_bytes() : 0);
}

Error no_sums() {
  return {Errc::kNoChecksum, "the needle has no block sums"};
}

}  // namespace

ByteRange RangeChecker::widen(const Chunk& chunk, ByteRange range) const {
  return options_.enabled ? BlockSums::blocks_around(range, chunk.range.length) : range;
}

Status RangeChecker::can_check(const Chunk& chunk) {
  const auto known = find(chunk);
  return known && !*known ? no_sums() : Status();
}

Status RangeChecker::check(const Chunk& chunk, std::uint64_t offset, Bytes bytes, std::string_view stored_sums) {
  if (!options_.enabled) return {};
  if (const auto stored = BlockSums::parse(stored_sums, chunk.range.length)) return stored->check(offset, bytes);
  if (const SumsPtr remembered = find(chunk).value_or(nullptr)) return remembered->check(offset, bytes);
  store(chunk, nullptr);
  return no_sums();
}

void RangeChecker::learn(const Chunk& chunk, Bytes bytes) {
  if (can_check(chunk)) return;
  BlockSums sums(chunk.range.length);
  sums.append(bytes);
  remember(chunk, std::move(sums));
}

void RangeChecker::remember(const Chunk& chunk, BlockSums sums) {
  store(chunk, std::make_shared<const BlockSums>(std::move(sums)));
}

std::optional<RangeChecker::SumsPtr> RangeChecker::find(const Chunk& chunk) {
  auto& shard = shards_.of(raw(chunk.id.needle));
  const MutexLock lock(shard.mutex);
  Known& known = shard.value;
  const auto found = known.index.find(key_of(chunk));
  if (found == known.index.end()) return std::nullopt;
  known.by_use.splice(known.by_use.end(), known.by_use, found->second);
  return found->second->second;
}

// Sums that another thread has just remembered are not replaced. The newest entry stays whatever its size.
void RangeChecker::store(const Chunk& chunk, SumsPtr sums) {
  auto& shard = shards_.of(raw(chunk.id.needle));
  const MutexLock lock(shard.mutex);
  Known& known = shard.value;
  const auto forget = [&](auto entry) SW_REQUIRES(shard.mutex) {
    known.bytes -= bytes_of(entry->second);
    known.index.erase(entry->first);
    known.by_use.erase(entry);
  };
  const Key key = key_of(chunk);
  if (const auto earlier = known.index.find(key); earlier != known.index.end()) {
    if (earlier->second->second) return;
    forget(earlier->second);
  }
  known.bytes += bytes_of(sums);
  known.index.emplace(key, known.by_use.emplace(known.by_use.end(), key, std::move(sums)));
  while (known.bytes > options_.memory / kShards && known.index.size() > 1) forget(known.by_use.begin());
}

}  // namespace sw
