#include "common/base/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "common/base/parse.h"

namespace sw {
namespace {

std::size_t footprint(std::size_t size) {
  return std::max<std::size_t>(1, (size + BufferPool::kGranule - 1) / BufferPool::kGranule) * BufferPool::kGranule;
}

constexpr std::size_t kWordBits = 64;

// The bits of one word that stand for granules of [first, end).
std::uint64_t bits_in(std::size_t word, std::size_t first, std::size_t end) {
  const std::size_t low = std::max(first, word * kWordBits) - word * kWordBits;
  const std::size_t high = std::min(end, (word + 1) * kWordBits) - word * kWordBits;
  return (~std::uint64_t{0} >> (kWordBits - (high - low))) << low;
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

BufferPool::BufferPool(MutableBytes arena) : arena_(arena), taken_(arena.size() / kGranule / kWordBits + 1) {
  taken_.back() = ~std::uint64_t{0} << (arena.size() / kGranule % kWordBits);  // these lie past the end
}

BufferPool::~BufferPool() {
  ::munmap(arena_.data(), arena_.size());
}

std::optional<Buffer> BufferPool::try_take(std::size_t size) {
  if (size > capacity()) return std::nullopt;
  const std::size_t count = footprint(size) / kGranule;
  while (const auto first = find_free(count)) {
    if (!claim(*first, count)) continue;
    used_.fetch_add(count * kGranule, std::memory_order_relaxed);
    return Buffer(this, arena_.subspan(*first * kGranule, size));
  }
  return std::nullopt;
}

std::optional<Buffer> BufferPool::take_within(std::size_t size, Duration timeout) {
  std::optional<Buffer> buffer = try_take(size);
  if (buffer) return buffer;
  ++waiters_;
  MutexLock lock(mutex_);
  returned_.wait_for(lock, timeout, [&] {
    buffer = try_take(size);
    return buffer.has_value();
  });
  --waiters_;
  return buffer;
}

void BufferPool::give_back(MutableBytes bytes) {
  used_.fetch_sub(footprint(bytes.size()), std::memory_order_relaxed);
  release(static_cast<std::size_t>(bytes.data() - arena_.data()) / kGranule, footprint(bytes.size()) / kGranule);
  if (waiters_ == 0) return;
  const MutexLock lock(mutex_);
  returned_.notify_all();
}

std::optional<std::size_t> BufferPool::find_free(std::size_t count) const {
  std::size_t start = 0;  // of the free run that reaches the bit in hand
  for (std::size_t word = 0; word < taken_.size(); ++word) {
    const std::uint64_t bits = taken_[word];
    for (std::size_t bit = 0; bit < kWordBits;) {
      bit = std::min(kWordBits, bit + static_cast<std::size_t>(std::countr_zero(bits >> bit)));
      if (word * kWordBits + bit - start >= count) return start;
      if (bit == kWordBits) break;
      bit += static_cast<std::size_t>(std::countr_one(bits >> bit));
      start = word * kWordBits + bit;
    }
  }
  return std::nullopt;
}

// False if another thread has taken some of them meanwhile.
bool BufferPool::claim(std::size_t first, std::size_t count) {
  for (std::size_t word = first / kWordBits; word * kWordBits < first + count; ++word) {
    const std::uint64_t wanted = bits_in(word, first, first + count);
    for (std::uint64_t bits = taken_[word];;) {
      if ((bits & wanted) != 0) {
        if (word * kWordBits > first) release(first, word * kWordBits - first);
        return false;
      }
      if (taken_[word].compare_exchange_weak(bits, bits | wanted)) break;
    }
  }
  return true;
}

void BufferPool::release(std::size_t first, std::size_t count) {
  for (std::size_t word = first / kWordBits; word * kWordBits < first + count; ++word) {
    taken_[word] &= ~bits_in(word, first, first + count);
  }
}

}  // namespace sw
