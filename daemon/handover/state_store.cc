#include "daemon/handover/state_store.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "common/base/log.h"

namespace sw::handover {
namespace {

constexpr std::array<char, 8> kMagic = {'s', 'w', '-', 's', 't', 'a', 't', 'e'};
constexpr std::uint64_t kGrowth = 256 * kKiB;
constexpr std::uint64_t kGrain = 16;
constexpr std::uint64_t kMaxFineBlockSize = 512;
constexpr std::uint64_t kMaxBlockSize = kGiB;

// In the host's byte order. The first two fields are the same in every version.
struct StoreHeader {
  std::array<char, 8> magic = kMagic;
  std::uint32_t version = kFormatVersion;
  std::uint32_t incomplete = 0;
  std::uint64_t generation = 0;
  std::uint64_t end = sizeof(StoreHeader);  // of the last block
};

struct BlockHeader {
  std::uint64_t sequence = 0;  // 0 while the block is free
  std::uint64_t counter = 0;
  std::uint32_t size = 0;    // with this header; it never changes
  std::uint32_t length = 0;  // of the record
};

template <typename Header>
Header& header_at(MutableBytes memory, std::uint64_t offset) {
  return *reinterpret_cast<Header*>(memory.data() + offset);
}

template <typename Header>
Header copy_of(Bytes bytes) {
  Header header;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

// In one piece, after all earlier stores and before all later ones. To this thread, being killed is like a signal.
void publish(std::uint64_t& field, std::uint64_t value) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::atomic_ref(field).store(value, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

Error damaged() {
  return {Errc::kCorrupt, "the earlier daemon's state is damaged"};
}

}  // namespace

StateStore::StateStore(std::uint64_t generation)
    : generation_(generation), file_(::memfd_create("sw-rdma-state", MFD_CLOEXEC)) {
  if (grow_to(sizeof(StoreHeader))) header_at<StoreHeader>(memory_, 0) = {.generation = generation};
}

StateStore::~StateStore() {
  if (!memory_.empty()) ::munmap(memory_.data(), memory_.size());
}

Status StateStore::check() const {
  const MutexLock lock(mutex_);
  return health_;
}

void StateStore::retain_all() {
  const MutexLock lock(mutex_);
  retaining_ = true;
}

// The pages are allocated at once, since a fault that finds no room is SIGBUS.
bool StateStore::grow_to(std::uint64_t bytes) {
  if (bytes <= memory_.size()) return true;
  const std::uint64_t size = (bytes + kGrowth - 1) / kGrowth * kGrowth;
  void* start = MAP_FAILED;
  errno = EFBIG;
  if (size <= kMaxStateSize &&
      ::fallocate(file_.get(), 0, static_cast<off_t>(memory_.size()), static_cast<off_t>(size - memory_.size())) == 0) {
    start = memory_.empty() ? ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0)
                            : ::mremap(memory_.data(), memory_.size(), size, MREMAP_MAYMOVE);
  }
  if (start != MAP_FAILED) {
    memory_ = {static_cast<std::byte*>(start), size};
    return true;
  }
  health_ = system_error("no room for the state that another daemon would need", errno);
  log::warning("{}; the mount won't survive a restart", health_.error().message);
  if (!memory_.empty()) header_at<StoreHeader>(memory_, 0).incomplete = 1;
  return false;
}

std::uint64_t StateStore::allocate(std::size_t record_bytes) {
  if (!health_) return 0;
  const std::uint64_t needed = sizeof(BlockHeader) + record_bytes;
  const std::uint64_t size =
      needed <= kMaxFineBlockSize ? (needed + kGrain - 1) / kGrain * kGrain : std::bit_ceil(needed);
  if (std::vector<std::uint64_t>& blocks = free_[static_cast<std::uint32_t>(size)]; !blocks.empty()) {
    const std::uint64_t block = blocks.back();
    blocks.pop_back();
    return block;
  }
  const std::uint64_t block = header_at<StoreHeader>(memory_, 0).end;
  if (!grow_to(size > kMaxBlockSize ? kMaxStateSize + 1 : block + size)) return 0;
  header_at<BlockHeader>(memory_, block).size = static_cast<std::uint32_t>(size);
  publish(header_at<StoreHeader>(memory_, 0).end, block + size);
  return block;
}

void StateStore::free(std::uint64_t block) {
  if (block == 0) return;
  auto& header = header_at<BlockHeader>(memory_, block);
  publish(header.sequence, 0);
  free_[header.size].push_back(block);
}

Slot& Slot::operator=(Slot&& other) noexcept {
  clear();
  store_ = other.store_;
  block_ = std::exchange(other.block_, 0);
  return *this;
}

void Slot::write(Bytes record, std::uint64_t counter) {
  if (store_ == nullptr) return;
  const MutexLock lock(store_->mutex_);
  const std::uint64_t block = store_->allocate(record.size());
  if (block == 0) return;
  auto& header = header_at<BlockHeader>(store_->memory_, block);
  header.counter = counter;
  header.length = static_cast<std::uint32_t>(record.size());
  std::ranges::copy(record, store_->memory_.subspan(block + sizeof header).begin());
  publish(header.sequence, ++store_->last_sequence_);
  store_->free(std::exchange(block_, block));
}

void Slot::set_counter(std::uint64_t counter) {
  if (store_ == nullptr) return;
  const MutexLock lock(store_->mutex_);
  if (block_ != 0) publish(header_at<BlockHeader>(store_->memory_, block_).counter, counter);
}

void Slot::clear() {
  if (store_ == nullptr) return;
  const MutexLock lock(store_->mutex_);
  store_->free(std::exchange(block_, 0));
}

Slot::~Slot() {
  if (block_ == 0) return;
  const MutexLock lock(store_->mutex_);
  if (!store_->retaining_) store_->free(block_);
}

Result<StoreContents> read_store(Bytes bytes) {
  if (bytes.size() < sizeof(StoreHeader)) return damaged();
  const auto store = copy_of<StoreHeader>(bytes);
  if (store.magic != kMagic) return damaged();
  if (store.version != kFormatVersion) {
    return fail(Errc::kUnsupported,
                "the earlier daemon's state has format {}, and this release reads {}; unmount to change to it",
                store.version, kFormatVersion);
  }
  if (store.incomplete != 0) return fail(Errc::kCorrupt, "the earlier daemon had no room for its state");
  if (store.end < sizeof store || store.end > bytes.size()) return damaged();

  StoreContents contents{.generation = store.generation};
  for (Bytes rest = bytes.first(store.end).subspan(sizeof store); !rest.empty();) {
    if (rest.size() < sizeof(BlockHeader)) return damaged();
    const auto block = copy_of<BlockHeader>(rest);
    if (block.size > rest.size() || block.size < sizeof block) return damaged();
    if (block.sequence != 0) {
      if (block.length > block.size - sizeof block) return damaged();
      contents.records.push_back({block.sequence, block.counter, rest.subspan(sizeof block, block.length)});
    }
    rest = rest.subspan(block.size);
  }
  std::ranges::sort(contents.records, {}, &StoredRecord::sequence);
  return contents;
}

}  // namespace sw::handover
