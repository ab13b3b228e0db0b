#pragma once

#include <atomic>
#include <optional>

#include "client/meta/filer.h"
#include "common/base/periodic.h"

namespace sw {

// How much room there is, within the collection's quota if it has one. Safe from any thread.
class Space {
 public:
  // A quota of 0 is none.
  Space(Filer& filer, std::uint64_t quota);

  Result<Capacity> capacity();

  // kQuota if the collection was over its quota when last seen, a few seconds ago at most.
  Status check_quota() const;

 private:
  Filer& filer_;
  const std::uint64_t quota_;
  std::atomic<bool> over_quota_ = false;
  std::optional<Periodic> timer_;
};

}  // namespace sw
