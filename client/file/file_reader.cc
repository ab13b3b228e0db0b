#include "client/file/file_reader.h"

#include <algorithm>
#include <unordered_set>

#include "common/base/interrupt.h"

namespace sw {
namespace {

// A plain chunk that is too long to hold whole is streamed in parts of this size.
constexpr std::uint64_t kSlice = 4 * kMiB;
static_assert(kSlice % BlockSums::kMaxBlock == 0);

constexpr std::size_t kMaxExtentsAhead = 256;

// How far ahead RDMA's control plane is told of a stream. Each server is asked for only its part of that.
constexpr std::uint64_t kAnnouncedBytes = 256 * kMiB;
constexpr std::size_t kAnnouncedExtents = 512;

// Ranges of these cost the server, or us, the whole needle.
bool only_whole(const Chunk& chunk) {
  return chunk.compressed || !chunk.cipher_key.empty();
}

Error s3_encrypted() {
  return fail(Errc::kDenied, "the file has S3 server-side encryption; only the S3 gateway can decrypt it");
}

}  // namespace

FileReader::FileReader(std::shared_ptr<const Content> content, Fetcher& fetcher, ChunkCache& cache)
    : content_(std::move(content)), fetcher_(fetcher), cache_(cache), read_ahead_(cache.max_window()) {}

FileReader::FileReader(Content content, Fetcher& fetcher, ChunkCache& cache)
    : FileReader(std::make_shared<const Content>(std::move(content)), fetcher, cache) {}

Result<std::string> FileReader::read_checked(ByteRange range) {
  ReadReply reply;
  SW_TRY(read_checked(range, reply));
  std::string bytes(reply.size(), '\0');
  reply.copy_to(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void FileReader::prefetch() {
  if (std::ranges::any_of(content_->chunks, &Chunk::manifest)) return;
  if (const auto map = chunk_map()) fetch_ahead(*map, {0, content_->size}, {});
}

bool FileReader::is_at_hand() {
  if (std::ranges::any_of(content_->chunks, &Chunk::manifest)) return false;
  const auto map = chunk_map();
  return map && std::ranges::all_of((*map)->extents({0, content_->size}), [&](const ChunkMap::Extent& extent) {
           return cache_.is_ready(unit_at(*map, extent, extent.in_chunk().offset, false));
         });
}

Result<std::shared_ptr<const ChunkMap>> FileReader::chunk_map() {
  if (mapped_.load(std::memory_order_acquire)) return map_;
  SW_ASSIGN(const auto lock, lock_interruptibly(map_mutex_));
  if (map_) return map_;
  if (content_->s3_encrypted) return s3_encrypted();
  if (!content_->damage.empty()) return Error{Errc::kCorrupt, content_->damage};
  if (content_->remote_only)
    return fail(Errc::kIo, "the file's data is only in remote storage; try remote.cache in weed shell");
  SW_ASSIGN(auto chunks, expand_manifests(
                             content_->chunks, [&](const Chunk& listed) { return fetcher_.read_manifest(listed); },
                             cache_.max_chunk_list_bytes()));
  if (std::ranges::any_of(chunks, &Chunk::s3_encrypted)) return s3_encrypted();
  map_ = std::make_shared<const ChunkMap>(std::move(chunks));
  mapped_.store(true, std::memory_order_release);
  return map_;
}

Status FileReader::read(ByteRange range, ReadReply& reply) {
  if (range.empty()) return {};
  MutexLock lock(read_ahead_mutex_);
  const ReadAhead::Advice advice = read_ahead_.on_read(range);
  lock.unlock();
  return read_as(range, advice, reply);
}

Status FileReader::read_checked(ByteRange range, ReadReply& reply) {
  return read_as(range, {.streaming = true}, reply);
}

Status FileReader::read_as(ByteRange range, const ReadAhead::Advice& advice, ReadReply& reply) {
  SW_ASSIGN(const MapPtr map, chunk_map());
  if (const ByteRange held = range.intersect({0, content_->inline_bytes.size()}); !held.empty()) {
    reply.append(as_bytes(content_->inline_bytes).subspan(held.offset, held.length), content_);
    range = ByteRange::between(held.end(), range.end());
  }
  const auto extents = map->extents(range);
  // The first extent is fetched on this thread; any others can be on their way meanwhile.
  if (advice.streaming && extents.size() > 1) {
    fetch_ahead(map, ByteRange::between(extents[1].range.offset, range.end()), advice);
  }
  if (!advice.ahead.empty()) fetch_ahead(map, advice.ahead, advice);

  std::uint64_t at = range.offset;
  for (const ChunkMap::Extent& extent : extents) {
    reply.append_zeros(extent.range.offset - at);
    SW_TRY(read_extent(map, extent, advice, reply));
    at = extent.range.end();
  }
  reply.append_zeros(range.end() - at);
  return {};
}

Status FileReader::read_extent(const MapPtr& map, const ChunkMap::Extent& extent, const ReadAhead::Advice& advice,
                               ReadReply& reply) {
  for (ByteRange left = extent.in_chunk(); !left.empty();) {
    const ChunkCache::Unit unit = unit_at(map, extent, left.offset, advice.streaming);
    const ByteRange part = left.intersect(unit.read.range);
    SW_TRY(fetcher_.with_retries(extent.chunk->id, [&] {
      Status status = read_part(unit, part, advice, reply);
      if (status.failed_with(Errc::kUnavailable)) reply.flatten();  // the wait may be long
      return status;
    }));
    left = ByteRange::between(part.end(), left.end());
  }
  return {};
}

Status FileReader::read_part(const ChunkCache::Unit& unit, ByteRange part, const ReadAhead::Advice& advice,
                             ReadReply& reply) {
  const Chunk& chunk = unit.read.chunk;
  if (!advice.streaming && !only_whole(chunk) && !cache_.holds(unit)) {
    Status status =
        cache_.read_through({.chunk = chunk, .range = fetcher_.align_to_blocks(chunk, part), .needed = part}, reply);
    if (!status.failed_with(Errc::kNoChecksum)) return status;
  }
  auto served = cache_.read(unit, part, reply);
  // Only a slice can fail so. Others' sums can push these out at once, but each round has read a whole needle.
  while (served.failed_with(Errc::kNoChecksum)) {
    reply.flatten();  // the wait may be long
    SW_TRY(fetcher_.learn_sums(chunk));
    served = cache_.read(unit, part, reply);
  }
  SW_TRY(served);
  if (*served == ChunkCache::Served::kAfterWait) {
    const MutexLock lock(read_ahead_mutex_);
    read_ahead_.on_stall(advice);
  }
  return {};
}

void FileReader::fetch_ahead(const MapPtr& map, ByteRange range, const ReadAhead::Advice& advice) {
  const auto fall_short = [&](std::uint64_t reached, bool out_of_memory) {
    const MutexLock lock(read_ahead_mutex_);
    read_ahead_.on_shortfall(advice, reached, out_of_memory);
  };
  const auto extents = map->extents(range, kMaxExtentsAhead);
  for (const ChunkMap::Extent& extent : extents) {
    for (std::uint64_t at = extent.in_chunk().offset; at < extent.in_chunk().end();) {
      ChunkCache::Unit unit = unit_at(map, extent, at, true);
      const std::uint64_t next = unit.read.range.end();
      if (!cache_.prefetch(std::move(unit))) return fall_short(extent.chunk->range.offset + at, true);
      at = next;
    }
  }
  if (extents.size() == kMaxExtentsAhead) fall_short(extents.back().range.end(), false);
}

ChunkCache::Unit FileReader::unit_at(const MapPtr& map, const ChunkMap::Extent& extent, std::uint64_t in_chunk,
                                     bool streaming) const {
  const Chunk& chunk = *extent.chunk;
  const ByteRange all{0, chunk.range.length};
  const std::uint64_t largest = cache_.max_unit_size();
  if (all.length > largest && !only_whole(chunk)) {
    const ByteRange slice = all.intersect({in_chunk / kSlice * kSlice, kSlice});
    return {.read = {.chunk = chunk, .range = slice}, .expected_use = slice.length};
  }
  ChunkCache::Unit unit{.read = {.chunk = chunk, .range = all}, .expected_use = extent.visible_in_chunk};
  if (streaming) {
    unit.read.upcoming = [map, largest, current = &chunk, from = extent.range.end()] {
      std::vector<Chunk> next;
      std::unordered_set<const Chunk*> seen = {current};
      for (const ChunkMap::Extent& later : map->extents({from, kAnnouncedBytes}, kAnnouncedExtents)) {
        if (seen.insert(later.chunk).second && later.chunk->range.length <= largest) next.push_back(*later.chunk);
      }
      return next;
    };
  }
  return unit;
}

}  // namespace sw
