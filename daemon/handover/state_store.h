// Records in shared memory, for the process that comes after this one.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/mutex.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw::handover {

// Of the layout here. state.proto says which changes to the records need a new one.
inline constexpr std::uint32_t kFormatVersion = 5;

inline constexpr std::uint64_t kMaxStateSize = 64 * kGiB;

// A process can be killed at any instruction, and leaves each record as it was before its last change or after. Safe
// from any thread; it must outlive its slots.
//
// The bytes are a header and then blocks, each with a header and one record. A changed record goes to another block,
// which counts from the moment that it has a sequence number, and only then is the former block freed.
class StateStore {
 public:
  // `generation` counts the mount's daemons from 0. It never fails: a store that runs out of room says so in its
  // header, and takes nothing more.
  explicit StateStore(std::uint64_t generation);
  StateStore(const StateStore&) = delete;
  StateStore& operator=(const StateStore&) = delete;
  ~StateStore();

  int descriptor() const { return file_.get(); }
  std::uint64_t generation() const { return generation_; }

  // Fails if it has run out of room.
  Status check() const;

  // From now on, slots that are destroyed leave their records behind.
  void retain_all();

 private:
  friend class Slot;

  // A block is named by its offset, and 0 is none.
  std::uint64_t allocate(std::size_t record_bytes) SW_REQUIRES(mutex_);
  bool grow_to(std::uint64_t bytes) SW_REQUIRES(mutex_);
  void free(std::uint64_t block) SW_REQUIRES(mutex_);

  const std::uint64_t generation_;
  const UniqueFd file_;

  mutable Mutex mutex_;
  MutableBytes memory_ SW_GUARDED_BY(mutex_);
  std::map<std::uint32_t, std::vector<std::uint64_t>> free_ SW_GUARDED_BY(mutex_);  // by size
  std::uint64_t last_sequence_ SW_GUARDED_BY(mutex_) = 0;
  Status health_ SW_GUARDED_BY(mutex_);
  bool retaining_ SW_GUARDED_BY(mutex_) = false;
};

// The place of one record, which goes when this does. Without a store it does nothing. Safe from any thread, except to
// move it.
class Slot {
 public:
  Slot() = default;
  explicit Slot(StateStore* store) : store_(store) {}
  Slot(Slot&& other) noexcept : store_(other.store_), block_(std::exchange(other.block_, 0)) {}
  Slot& operator=(Slot&& other) noexcept;
  ~Slot();

  bool has_store() const { return store_ != nullptr; }

  void write(Bytes record, std::uint64_t counter = 0);

  // Cheaper than writing the record again.
  void set_counter(std::uint64_t counter);

  void clear();

 private:
  StateStore* store_ = nullptr;
  std::uint64_t block_ = 0;
};

struct StoredRecord {
  std::uint64_t sequence = 0;
  std::uint64_t counter = 0;
  Bytes bytes;
};

struct StoreContents {
  std::uint64_t generation = 0;
  std::vector<StoredRecord> records;  // the oldest first; one may be followed by its replacement
};

// For any bytes. kUnsupported for another version, and otherwise kCorrupt.
Result<StoreContents> read_store(Bytes bytes);

}  // namespace sw::handover
