#pragma once

#include "common/base/retry.h"
#include "daemon/vfs/freshness.h"

namespace sw {

// Gives the event stream time to tell where an open file has gone. While events of renames keep coming, as they do for
// a large directory, this file's may be among those still to come.
class RenameWait {
 public:
  RenameWait(const Freshness& freshness, const Clock& clock)
      : freshness_(freshness), clock_(clock), began_(clock.now()), backoff_(clock, kMaxTime) {}

  // As Backoff::after.
  Status after(const Error& failure) {
    const Instant lately = clock_.now() - kQuiet;
    if (began_ < lately && !freshness_.renamed_since(lately)) return failure;
    return backoff_.after(failure);
  }

 private:
  static constexpr Duration kQuiet = std::chrono::seconds(2);
  static constexpr Duration kMaxTime = std::chrono::seconds(30);

  const Freshness& freshness_;
  const Clock& clock_;
  const Instant began_;
  Backoff backoff_;
};

}  // namespace sw
