#pragma once

#include <condition_variable>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "common/base/bytes.h"
#include "common/base/clock.h"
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
// Safe from any thread; must outlive its buffers.
class BufferPool {
 public:
  // Every buffer starts on a multiple of this and takes up a multiple of it.
  static constexpr std::size_t kGranule = 4096;

  static Result<std::unique_ptr<BufferPool>> create(std::size_t capacity);
  ~BufferPool();

  MutableBytes arena() const { return arena_; }
  std::size_t capacity() const { return arena_.size(); }
  std::size_t used() const;

  // Nothing if no free run is long enough.
  std::optional<Buffer> try_take(std::size_t size);

  // As try_take, but waits up to `patience` for room.
  std::optional<Buffer> take_within(std::size_t size, Duration patience);

 private:
  friend class Buffer;
  explicit BufferPool(MutableBytes arena);
  std::optional<Buffer> take_locked(std::size_t size);
  void give_back(MutableBytes bytes);

  const MutableBytes arena_;

  mutable std::mutex mutex_;
  std::condition_variable returned_;
  std::map<std::size_t, std::size_t> free_runs_;  // offset to length; never adjacent
  std::size_t used_ = 0;
};

}  // namespace sw
