#include "client/chunks/range_checker.h"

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

ByteRange RangeChecker::align_to_blocks(const Chunk& chunk, ByteRange range) const {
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
  const SumsPtr* const found = shard.value.find(key_of(chunk));
  return found == nullptr ? std::nullopt : std::optional(*found);
}

// Sums that another thread has just remembered are not replaced. The newest entry stays whatever its size.
void RangeChecker::store(const Chunk& chunk, SumsPtr sums) {
  auto& shard = shards_.of(raw(chunk.id.needle));
  const MutexLock lock(shard.mutex);
  const Key key = key_of(chunk);
  if (const SumsPtr* const earlier = shard.value.find(key); earlier != nullptr && *earlier) return;
  const std::uint64_t bytes = bytes_of(sums);
  shard.value.insert(key, std::move(sums), bytes, options_.memory / kShards);
}

}  // namespace sw
