#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>

#include "common/base/result.h"
#include "common/base/sharded.h"
#include "daemon/vfs/types.h"

namespace sw {

// Numbers open files or directories, since a pointer would mean nothing to a successor process. Safe from any thread.
template <typename Handle>
class HandleTable {
 public:
  explicit HandleTable(std::uint64_t numbers_from) : last_id_(numbers_from) {}

  HandleId add(std::shared_ptr<Handle> handle) {
    const HandleId id{++last_id_};
    restore(id, std::move(handle));
    return id;
  }

  // Under the number that an earlier daemon gave it.
  void restore(HandleId id, std::shared_ptr<Handle> handle) {
    auto& shard = shards_.of(raw(id));
    const MutexLock lock(shard.mutex);
    shard.value.emplace(id, std::move(handle));
  }

  Result<std::shared_ptr<Handle>> find(HandleId id) const {
    auto& shard = shards_.of(raw(id));
    const MutexLock lock(shard.mutex);
    const auto found = shard.value.find(id);
    if (found == shard.value.end()) return fail(Errc::kBadHandle, "handle {} is not open", raw(id));
    return found->second;
  }

  // Null if it is not open.
  std::shared_ptr<Handle> remove(HandleId id) {
    auto& shard = shards_.of(raw(id));
    const MutexLock lock(shard.mutex);
    auto removed = shard.value.extract(id);
    return removed ? std::move(removed.mapped()) : nullptr;
  }

  // `visit` must not call the table.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (auto& shard : shards_) {
      const MutexLock lock(shard.mutex);
      for (const auto& [id, handle] : shard.value) visit(*handle);
    }
  }

 private:
  Sharded<std::unordered_map<HandleId, std::shared_ptr<Handle>>> shards_;
  std::atomic<std::uint64_t> last_id_;
};

}  // namespace sw
