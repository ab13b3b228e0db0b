#pragma once

#include <atomic>
#include <set>

#include "client/chunks/uploader.h"
#include "common/base/buffer_pool.h"
#include "common/base/mutex.h"
#include "common/base/thread_pool.h"

namespace sw {

class FileWriter;

// What all files that are being written share: the memory for their unsent bytes, and the threads that send them.
// Safe from any thread; must outlive its writers.
class WriteBack {
 public:
  WriteBack(Uploader& uploader, BufferPool& pool, std::uint64_t chunk_size);

  Uploader& uploader() { return uploader_; }

  // No chunk that we write crosses a multiple of this.
  std::uint64_t chunk_size() const { return chunk_size_; }

 private:
  friend class FileWriter;

  // Waits for room, sending the largest writers' bytes early to make it. Hold no writer's mutex.
  Result<Buffer> take(std::size_t size);
  void relieve();

  Uploader& uploader_;
  BufferPool& pool_;
  const std::uint64_t chunk_size_;
  std::atomic<std::uint64_t> sending_bytes_ = 0;

  Mutex mutex_;  // before any writer's
  std::set<FileWriter*> writers_ SW_GUARDED_BY(mutex_);

  ThreadPool senders_;  // last, so that it stops first
};

}  // namespace sw
