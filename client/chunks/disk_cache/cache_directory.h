#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "client/chunks/disk_cache/ledger.h"
#include "client/chunks/disk_cache/shard.h"
#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/mutex.h"
#include "common/base/result.h"

namespace sw::disk_cache {

// The chunks on disk, which other processes may share; docs/caching.md has the format. The file system is the only
// index, and nothing stays open between calls. Safe from any thread.
class CacheDirectory {
 public:
  // Makes `parent` if it is missing. Fails only if that can't ever be a cache: one that can't be written now may still
  // be read, and be written later.
  static Result<std::unique_ptr<CacheDirectory>> open(const std::filesystem::path& parent, std::uint64_t size,
                                                      const Clock& clock);

  CacheDirectory(std::filesystem::path path, dev_t device, std::uint64_t size, const Clock& clock);

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  std::uint64_t used() const { return used_; }  // as of the last store or trim

  // These two wait for no writer. A read says kNotFound for a miss, and kCorrupt for a file to discard.
  bool holds(const ChunkName& name) const;
  Result<StoredChunk> read(const ChunkName& name, std::uint64_t chunk_length, std::uint64_t offset,
                           MutableBytes out) const;

  // The rest write, and may take long.

  // Evicts what is needed to stay within the size, and to leave room on the disk.
  Status store(const ChunkName& name, Bytes image);
  Status trim();
  void mark_used(const ChunkName& name) const;

  // Spares a file that is being written.
  Status discard(const ChunkName& name);

 private:
  std::string path_of(const ChunkName& name) const;
  Result<UniqueFd> open_directory() const;
  Result<UniqueFd> reserve(const ChunkName& name, std::uint64_t size);

  Result<Ledger> open_ledger() const SW_REQUIRES(mutex_);
  Status make_room(Ledger& ledger, std::uint64_t needed) SW_REQUIRES(mutex_);
  Status choose_victims(Ledger& ledger) SW_REQUIRES(mutex_);

  const std::filesystem::path path_;
  const dev_t device_;
  const std::uint64_t size_;
  const std::uint64_t room_;  // for chunks
  const uid_t user_;
  const Clock& clock_;
  std::atomic<std::uint64_t> used_ = 0;

  Mutex mutex_;                                             // so that our own threads need not poll for the ledger
  std::vector<StoredChunk> victims_ SW_GUARDED_BY(mutex_);  // the least recently used last
  std::size_t next_sampled_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::disk_cache
