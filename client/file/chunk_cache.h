#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "client/chunks/chunk_source.h"
#include "client/env/env.h"
#include "client/file/read_reply.h"
#include "common/base/buffer_pool.h"
#include "common/base/concurrency_limiter.h"
#include "common/base/lru_list.h"
#include "common/base/mutex.h"
#include "common/base/sharded.h"
#include "common/base/thread_pool.h"

namespace sw {

// Holds fetched chunks until they have been read, and shares one fetch between all who want it. The kernel's page
// cache is the real cache, so a chunk leaves as soon as all of it has been served. Safe from any thread.
//
// The pool is the only budget: read-ahead may fill three quarters of it, and demand reads evict to make room.
class ChunkCache {
 public:
  // Bytes that are fetched together: normally a whole chunk.
  struct Unit {
    ChunkRead read;
    std::uint64_t expected_use = 0;  // how many of them the file shows
  };

  enum class Served { kAtOnce, kAfterWait };

  // The references must outlive it, and the pool every reply too.
  ChunkCache(ChunkSource& source, BufferPool& pool, Env& env, std::uint64_t max_chunk_list_bytes = 256 * kMiB);

  // The memory that the members of one file's manifests may take.
  std::uint64_t max_chunk_list_bytes() const { return max_chunk_list_bytes_; }

  // The longest plain chunk that is fetched whole.
  std::uint64_t max_unit_size() const;
  std::uint64_t max_window() const;

  // Whether it is here or on its way; and whether it is here.
  bool holds(const Unit& unit) const;
  bool is_ready(const Unit& unit) const;

  // Appends `part` of the unit, counted from the chunk's first byte, fetching the unit if need be.
  Result<Served> read(const Unit& unit, ByteRange part, ReadReply& reply);

  // Fetches just `request`, on the calling thread, appends the needed part of it, and keeps nothing.
  Status read_through(const ChunkRead& request, ReadReply& reply);

  // Starts to fetch the unit in the background, unless it is held. False if there is no room.
  bool prefetch(Unit unit);

 private:
  using Key = std::tuple<FileId, std::uint64_t, std::uint64_t, std::uint64_t>;
  struct Slot;
  using SlotPtr = std::shared_ptr<Slot>;

  struct SlotTable {
    std::map<Key, SlotPtr> slots;
    LruList<Slot*> by_use;

    SlotPtr insert(const Unit& unit, Instant now) SW_REQUIRES(&Shards::Shard::mutex);
    void remove(Slot& slot) SW_REQUIRES(&Shards::Shard::mutex);
    Slot* oldest_idle() const SW_REQUIRES(&Shards::Shard::mutex);
  };
  using Shards = Sharded<SlotTable, 32>;

  static Key key_of(const ChunkRead& read);
  Shards::Shard& shard_of(const ChunkRead& read) const;

  // `shard` is the request's. It lets go of the mutex meanwhile.
  Status fetch(Shards::Shard& shard, const SlotPtr& slot, const ChunkRead& request, ReadReply& reply)
      SW_REQUIRES(shard.mutex);

  // With no lock.
  Result<Buffer> take_buffer(std::size_t size, ReadReply& reply);
  bool evict_one(Duration min_idle);
  void evict_oversized();

  ChunkSource& source_;
  BufferPool& pool_;
  Env& env_;
  const std::uint64_t max_chunk_list_bytes_;
  std::timed_mutex oversized_mutex_;  // no pool bounds those, so one is fetched at a time
  Shards shards_;
  ConcurrencyLimiter limiter_;

  ThreadPool fetchers_;  // last, so that it stops first
};

}  // namespace sw
