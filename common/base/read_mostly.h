#pragma once

#include <memory>
#include <utility>

#include "common/base/mutex.h"
#include "common/base/sharded.h"

namespace sw {

// A value that every read looks at and that rarely changes. Readers on different processors share neither a lock nor a
// reference count. Safe from any thread, but those who set it must take turns.
template <typename T>
class ReadMostly {
 public:
  ReadMostly() { set({}); }

  // Never null, and unaffected by later changes.
  std::shared_ptr<const T> get() const {
    auto& shard = views_.of_this_processor();
    const MutexLock lock(shard.mutex);
    return shard.value;
  }

  void set(T value) {
    const auto shared = std::make_shared<const T>(std::move(value));
    for (auto& shard : views_) {
      std::shared_ptr<const T> view(std::make_shared<Holder>(shared), shared.get());
      const MutexLock lock(shard.mutex);
      shard.value.swap(view);
    }
  }

 private:
  // Gives a view a reference count on a cache line of its own.
  struct alignas(64) Holder {
    std::shared_ptr<const T> value;
  };

  Sharded<std::shared_ptr<const T>, 32> views_;
};

}  // namespace sw
