#pragma once

#include <memory>

#include "common/base/interval_map.h"
#include "daemon/vfs/types.h"

namespace sw {

// The kernel copies a write into its page before it sends it. If that page is dropped in between and read anew, it
// lacks the write for good. So this remembers the reads that closely follow a drop, until their pages are dropped again
// or no such write can be on its way any more. Not synchronised.
class Refills {
 public:
  // The part of a write that may be missing from the kernel's pages.
  struct Overlap {
    ByteRange range;  // usually empty

    // How long to wait for a drop of those pages. A write that finds its last page missing keeps a new one locked until
    // it is answered. That one lacks nothing, and no drop can get past it, so the wait is short if this is likely.
    Duration timeout{};
  };

  static constexpr Duration kShortTimeout = std::chrono::milliseconds(20);

  // For a drop that the kernel makes on a reply. A later request may confirm it.
  void expect_invalidation(Instant now);
  void confirm_invalidation(ByteRange range, Instant began_at, Instant now);

  // Around a drop that we ask for.
  void begin_invalidation(Instant now);
  void end_invalidation(ByteRange range, Instant began_at, Instant now);

  void note_read(ByteRange range, Instant now);
  Overlap overlap(ByteRange written, Instant arrived_at) const;

  // Before the reply to a write, a truncate or the like. The kernel makes those one at a time, so it has not yet copied
  // the next write.
  void note_no_write_under_way();

 private:
  struct Reads {
    IntervalMap<Instant> times;
    Instant latest;
  };

  Instant began_at_ = Instant::min();  // the latest drop of either kind
  Instant expected_at_ = Instant::min();
  Instant ended_at_ = Instant::min();
  std::uint32_t running_ = 0;
  std::unique_ptr<Reads> reads_;
};

}  // namespace sw
