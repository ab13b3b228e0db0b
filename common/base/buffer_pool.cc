#include "common/base/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "common/base/parse.h"

namespace sw {
namespace {

std::size_t footprint(std::size_t size) {
  return std::max<std::size_t>(1, (size + BufferPool::kGranule - 1) / BufferPool::kGranule) * BufferPool::kGranule;
}

}  // namespace

Buffer::Buffer(Buffer&& other) noexcept
    : pool_(std::exchange(other.pool_, nullptr)), bytes_(std::exchange(other.bytes_, {})) {}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  Buffer taken(std::move(other));
  std::swap(pool_, taken.pool_);
  std::swap(bytes_, taken.bytes_);
  return *this;
}

Buffer::~Buffer() {
  if (pool_ != nullptr) {
    pool_->give_back(bytes_);
  } else {
    delete[] bytes_.data();
  }
}

Buffer Buffer::on_heap(std::size_t size) {
  return {nullptr, {new std::byte[size], size}};
}

Result<std::unique_ptr<BufferPool>> BufferPool::create(std::size_t capacity) {
  capacity = footprint(capacity);
  void* const base = ::mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return system_error("cannot reserve " + format_size(capacity) + " for buffers", errno);
  // Both are only hints: fewer page faults and TLB misses, and no file data in a core dump.
  ::madvise(base, capacity, MADV_HUGEPAGE);
  ::madvise(base, capacity, MADV_DONTDUMP);
  // libfuse may fork fusermount3, and a card must never write to pages that a fork has made copy-on-write.
  ::madvise(base, capacity, MADV_DONTFORK);
  return std::unique_ptr<BufferPool>(new BufferPool({static_cast<std::byte*>(base), capacity}));
}

BufferPool::BufferPool(MutableBytes arena) : arena_(arena), free_runs_{{0, arena.size()}} {}

BufferPool::~BufferPool() {
  ::munmap(arena_.data(), arena_.size());
}

std::size_t BufferPool::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

std::optional<Buffer> BufferPool::try_take(std::size_t size) {
  const std::lock_guard lock(mutex_);
  return take_locked(size);
}

std::optional<Buffer> BufferPool::take_within(std::size_t size, Duration patience) {
  std::optional<Buffer> buffer;
  std::unique_lock lock(mutex_);
  returned_.wait_for(lock, patience, [&] {
    buffer = take_locked(size);
    return buffer.has_value();
  });
  return buffer;
}

std::optional<Buffer> BufferPool::take_locked(std::size_t size) {
  if (size > capacity()) return std::nullopt;
  const std::size_t needed = footprint(size);
  const auto fit = std::ranges::find_if(free_runs_, [&](const auto& run) { return run.second >= needed; });
  if (fit == free_runs_.end()) return std::nullopt;

  auto run = free_runs_.extract(fit);
  const std::size_t offset = run.key();
  if (run.mapped() > needed) {
    run.key() += needed;
    run.mapped() -= needed;
    free_runs_.insert(std::move(run));
  }
  used_ += needed;
  return Buffer(this, arena_.subspan(offset, size));
}

void BufferPool::give_back(MutableBytes bytes) {
  const auto offset = static_cast<std::size_t>(bytes.data() - arena_.data());
  std::size_t length = footprint(bytes.size());
  const std::lock_guard lock(mutex_);
  used_ -= length;
  auto next = free_runs_.lower_bound(offset);
  if (next != free_runs_.end() && next->first == offset + length) {
    length += next->second;
    next = free_runs_.erase(next);
  }
  if (next != free_runs_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
    std::prev(next)->second += length;
  } else {
    free_runs_.emplace_hint(next, offset, length);
  }
  returned_.notify_all();
}

}  // namespace sw
