#pragma once

#include <list>
#include <utility>

#include "common/base/sharded.h"

namespace sw::telemetry {

// What is under way just now. Joining takes only a lock of the caller's processor. Safe from any thread.
template <typename T>
class Registry {
  using Lists = Sharded<std::list<T>>;

 public:
  // Its value is listed for as long as it lives. Others read that meanwhile, so what changes must be atomic.
  class Entry {
   public:
    Entry(Registry& registry, auto&&... parts) : shard_(&registry.lists_.of_this_processor()) {
      const MutexLock lock(shard_->mutex);
      position_ = shard_->value.emplace(shard_->value.end(), std::forward<decltype(parts)>(parts)...);
    }
    Entry(Entry&& other) noexcept : shard_(std::exchange(other.shard_, nullptr)), position_(other.position_) {}
    Entry& operator=(Entry&&) = delete;
    ~Entry() {
      if (shard_ == nullptr) return;
      const MutexLock lock(shard_->mutex);
      shard_->value.erase(position_);
    }

    T* operator->() const { return &*position_; }

   private:
    typename Lists::Shard* shard_;
    typename std::list<T>::iterator position_;
  };

  // `visit` must not wait, or make an entry.
  void for_each(const auto& visit) const {
    for (auto& shard : lists_) {
      const MutexLock lock(shard.mutex);
      for (const T& value : shard.value) visit(value);
    }
  }

 private:
  Lists lists_;
};

}  // namespace sw::telemetry
