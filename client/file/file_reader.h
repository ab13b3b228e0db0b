// Turns a range of a file into reads of chunks.
//
// A file is a list of chunks that may overlap, and the list may be folded into manifests. ChunkMap flattens all that
// once, into extents that each come from one chunk. ReadAhead watches the offsets that are asked for, and tells a
// stream from scattered reads. A stream gets whole chunks through ChunkCache, fetched ahead in a window that grows
// while the reader has to wait. Any other read fetches only the blocks that it touches, on its caller's thread.
//
// A reply points into the buffers that the network filled, so it holds part of the pool. Whoever is about to wait must
// flatten the reply first, or readers could wait for each other's buffers for ever.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "client/file/chunk_cache.h"
#include "client/file/chunk_map.h"
#include "client/file/read_ahead.h"
#include "client/file/read_reply.h"
#include "common/base/mutex.h"

namespace sw {

// Reads one unchanging version of a file. Safe from any thread; the fetcher and the cache must outlive it.
class FileReader {
 public:
  FileReader(std::shared_ptr<const Content> content, Fetcher& fetcher, ChunkCache& cache);
  FileReader(Content content, Fetcher& fetcher, ChunkCache& cache);

  const Content& content() const { return *content_; }

  // Appends exactly `range`; holes, and anything past the end, are zeros. After an error, discard the reply.
  Status read(ByteRange range, ReadReply& reply);

  // As read, but every byte comes from a whole needle whose CRC was checked. For bytes that will be stored again.
  Status read_checked(ByteRange range, ReadReply& reply);
  Result<std::string> read_checked(ByteRange range);

  // Starts to fetch all of a short file, if there is room. Does not wait.
  void prefetch();

  // Whether all of a short file could be read just now without waiting.
  bool is_at_hand();

  // Fetches the manifests on first use. Fails for a file that can't be read at all.
  Result<std::shared_ptr<const ChunkMap>> chunk_map();

 private:
  using MapPtr = std::shared_ptr<const ChunkMap>;

  ChunkCache::Unit unit_at(const MapPtr& map, const ChunkMap::Extent& extent, std::uint64_t in_chunk,
                           bool streaming) const;
  Status read_as(ByteRange range, const ReadAhead::Advice& advice, ReadReply& reply);
  Status read_extent(const MapPtr& map, const ChunkMap::Extent& extent, const ReadAhead::Advice& advice,
                     ReadReply& reply);
  Status read_part(const ChunkCache::Unit& unit, ByteRange part, const ReadAhead::Advice& advice, ReadReply& reply);
  void fetch_ahead(const MapPtr& map, ByteRange range, const ReadAhead::Advice& advice);

  const std::shared_ptr<const Content> content_;
  Fetcher& fetcher_;
  ChunkCache& cache_;

  std::timed_mutex map_mutex_;
  MapPtr map_;
  std::atomic<bool> mapped_ = false;  // from then on, map_ needs no lock

  Mutex read_ahead_mutex_;
  ReadAhead read_ahead_ SW_GUARDED_BY(read_ahead_mutex_);
};

}  // namespace sw
