#include "daemon/vfs/space.h"

#include "common/base/parse.h"

namespace sw {

Space::Space(Filer& filer, std::uint64_t quota) : filer_(filer), quota_(quota) {
  // If the filer can't say, the last answer stands.
  if (quota_ > 0) timer_.emplace("quota", std::chrono::seconds(2), [this] { static_cast<void>(capacity()); });
}

Result<Capacity> Space::capacity() {
  SW_ASSIGN(Capacity capacity, filer_.capacity());
  if (quota_ > 0) {
    over_quota_ = capacity.used_bytes >= quota_;
    capacity.total_bytes = quota_;
    capacity.used_bytes = std::min(capacity.used_bytes, quota_);
  }
  return capacity;
}

Status Space::check_quota() const {
  if (over_quota_) return fail(Errc::kQuota, "the collection has used up its quota of {}", format_size(quota_));
  return {};
}

}  // namespace sw
