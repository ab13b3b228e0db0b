#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "client/chunks/chunk_source.h"
#include "client/chunks/disk_cache/cache_directory.h"
#include "client/env/env.h"
#include "common/base/buffer_pool.h"
#include "common/base/mutex.h"
#include "common/base/thread_pool.h"

namespace sw {

struct DiskCacheOptions {
  std::filesystem::path directory;
  std::uint64_t size = 0;
  std::uint64_t memory = 0;           // for chunks that wait for the disk
  std::string cluster;                // whatever tells it from other clusters
  std::filesystem::path mount_point;  // canonical; empty if it is not known
};

// Answers from a local disk where it can, and keeps there what `source` gave whole, since only that has been checked.
// Encrypted chunks pass it by. A read never waits for a write, and no fault of the disk fails one.
class DiskCache final : public ChunkSource {
 public:
  // Looks at no chunk, so it is quick however many there are. An error names the cure. `source` and `env` must
  // outlive it.
  static Result<std::unique_ptr<DiskCache>> open(const DiskCacheOptions& options, ChunkSource& source, Env& env);

  // Gives what is waiting for the disk two seconds.
  ~DiskCache() override;

  Status read(const ChunkRead& request, Buffer& destination) override;

  // Fetches and stores a chunk that it lacks and may keep, and waits for that. One that it has counts as used.
  Status fill(const Chunk& chunk);
  bool holds(const Chunk& chunk) const;

  // What other mounts have stored since this one last did is not counted yet.
  std::uint64_t used() const { return directory_->used(); }
  std::uint64_t capacity() const { return directory_->size(); }

  // Whether all that was waiting for the disk got there, or failed, in time.
  bool wait_until_idle(Duration timeout);

 private:
  using Name = disk_cache::ChunkName;
  enum class Task { kTrim, kStore, kDiscard, kMarkUsed };

  DiskCache(std::unique_ptr<disk_cache::CacheDirectory> directory, std::unique_ptr<BufferPool> waiting,
            std::string cluster, ChunkSource& source, Env& env);

  Status fetch(const ChunkRead& request, Buffer& destination);
  bool keep(const Name& name, Bytes chunk, bool replaces);

  // A task that claim() allows must be started.
  bool claim(Task task, const Name& name);
  void start(Task task, const Name& name, std::function<Status()> work);

  void warn(Instant* quiet_until, const std::string& message);

  const std::unique_ptr<disk_cache::CacheDirectory> directory_;
  const std::unique_ptr<BufferPool> waiting_;
  const std::string cluster_;
  ChunkSource& source_;
  Env& env_;

  Mutex mutex_;
  std::condition_variable settled_;
  std::set<std::pair<Task, Name>> tasks_ SW_GUARDED_BY(mutex_);   // queued or running
  Instant resting_until_ SW_GUARDED_BY(mutex_) = Instant::min();  // after a failure
  Instant quiet_on_damage_until_ SW_GUARDED_BY(mutex_) = Instant::min();
  Instant quiet_on_failure_until_ SW_GUARDED_BY(mutex_) = Instant::min();

  ThreadPool writers_;  // last, so that it stops first
};

}  // namespace sw
