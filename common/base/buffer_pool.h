#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/mutex.h"
#include "common/base/result.h"

namespace sw {

class BufferPool;

// Owns bytes of a pool, which get back to it on destruction, or of the heap. New contents are unspecified.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  // Outside every pool, so RDMA can't fill it.
  static Buffer on_heap(std::size_t size);

  MutableBytes bytes() const { return bytes_; }
  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }
  bool pooled() const { return pool_ != nullptr; }

 private:
  friend class BufferPool;
  Buffer(BufferPool* pool, MutableBytes bytes) : pool_(pool), bytes_(bytes) {}

  BufferPool* pool_ = nullptr;
  MutableBytes bytes_;
};

// One fixed arena, so that it is registered with a device once and its size is a hard limit. Pages become resident
// only when first used, and the lowest free address is always taken, so a light load stays small and cache-warm.
// Only those who wait for room take a lock. Safe from any thread; must outlive its buffers.
class BufferPool {
 public:
  // Every buffer starts on a multiple of this and takes up a multiple of it.
  static constexpr std::size_t kGranule = 4096;

  static Result<std::unique_ptr<BufferPool>> create(std::size_t capacity);
  ~BufferPool();

  MutableBytes arena() const { return arena_; }
  std::size_t capacity() const { return arena_.size(); }
  std::size_t used() const { return used_.load(std::memory_order_relaxed); }

  // Nothing if no free run is long enough.
  std::optional<Buffer> try_take(std::size_t size);

  // As try_take, but waits up to `timeout` for room.
  std::optional<Buffer> take_within(std::size_t size, Duration timeout);

 private:
  friend class Buffer;
  explicit BufferPool(MutableBytes arena);
  void give_back(MutableBytes bytes);

  // These count in granules.
  std::optional<std::size_t> find_free(std::size_t count) const;
  bool claim(std::size_t first, std::size_t count);
  void release(std::size_t first, std::size_t count);

  const MutableBytes arena_;
  std::vector<std::atomic<std::uint64_t>> taken_;  // a bit for each granule
  std::atomic<std::size_t> used_ = 0;

  std::atomic<std::size_t> waiters_ = 0;
  Mutex mutex_;
  std::condition_variable returned_;
};

}  // namespace sw
