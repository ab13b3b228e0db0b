#pragma once

#include <sched.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "common/base/mutex.h"

namespace sw {

// Several of `T`, each behind a mutex of its own, so that unrelated callers don't wait for each other.
template <typename T, std::size_t kCount = 64>
class Sharded {
 public:
  // On a cache line of its own. Name its members: the analysis does not follow a structured binding.
  struct alignas(64) Shard {
    Mutex mutex;
    T value SW_GUARDED_BY(mutex);
  };

  // Equal keys share a shard. They need not be well mixed.
  Shard& of(std::uint64_t key) const { return shards_[(key * 0x9e3779b97f4a7c15 >> 32) % kCount]; }

  // For what any shard would do for.
  Shard& of_this_processor() const { return shards_[static_cast<unsigned>(::sched_getcpu()) % kCount]; }

  auto begin() const { return shards_.begin(); }
  auto end() const { return shards_.end(); }

 private:
  mutable std::array<Shard, kCount> shards_;
};

}  // namespace sw
