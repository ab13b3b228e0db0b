#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "common/base/result.h"
#include "daemon/vfs/types.h"

namespace sw {

// Numbers open files or folders, since a pointer would mean nothing to a successor process. Safe from any thread.
template <typename Handle>
class HandleTable {
 public:
  HandleId add(std::shared_ptr<Handle> handle) {
    const std::lock_guard lock(mutex_);
    const HandleId id{++last_id_};
    handles_.emplace(id, std::move(handle));
    return id;
  }

  Result<std::shared_ptr<Handle>> find(HandleId id) const {
    const std::lock_guard lock(mutex_);
    const auto found = handles_.find(id);
    if (found == handles_.end()) return fail(Errc::kBadHandle, "handle {} is not open", raw(id));
    return found->second;
  }

  // Null if it is not open.
  std::shared_ptr<Handle> remove(HandleId id) {
    const std::lock_guard lock(mutex_);
    auto removed = handles_.extract(id);
    return removed ? std::move(removed.mapped()) : nullptr;
  }

  // `visit` must not call the table.
  template <typename Visit>
  void for_each(Visit visit) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, handle] : handles_) visit(*handle);
  }

 private:
  mutable std::mutex mutex_;
  std::unordered_map<HandleId, std::shared_ptr<Handle>> handles_;
  std::uint64_t last_id_ = 0;
};

}  // namespace sw
