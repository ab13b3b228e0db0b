#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>

#include "common/base/result.h"
#include "common/base/sharded.h"
#include "daemon/vfs/types.h"

namespace sw {

// Numbers open files or folders, since a pointer would mean nothing to a successor process. Safe from any thread.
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
    auto& [mutex, handles] = shards_.of(raw(id));
    const std::lock_guard lock(mutex);
    handles.emplace(id, std::move(handle));
  }

  Result<std::shared_ptr<Handle>> find(HandleId id) const {
    auto& [mutex, handles] = shards_.of(raw(id));
    const std::lock_guard lock(mutex);
    const auto found = handles.find(id);
    if (found == handles.end()) return fail(Errc::kBadHandle, "handle {} is not open", raw(id));
    return found->second;
  }

  // Null if it is not open.
  std::shared_ptr<Handle> remove(HandleId id) {
    auto& [mutex, handles] = shards_.of(raw(id));
    const std::lock_guard lock(mutex);
    auto removed = handles.extract(id);
    return removed ? std::move(removed.mapped()) : nullptr;
  }

  // `visit` must not call the table.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (auto& [mutex, handles] : shards_) {
      const std::lock_guard lock(mutex);
      for (const auto& [id, handle] : handles) visit(*handle);
    }
  }

 private:
  Sharded<std::unordered_map<HandleId, std::shared_ptr<Handle>>> shards_;
  std::atomic<std::uint64_t> last_id_;
};

}  // namespace sw
