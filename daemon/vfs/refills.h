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
  void begin_drop(Instant now) { dropping_at_ = now; }
  void end_drop(ByteRange range, Instant began_at, Instant now);

  void note_read(ByteRange range, Instant now);

  // The part of a write that may be missing from the kernel's pages. Usually empty.
  ByteRange overlap(ByteRange written, Instant arrived_at) const;

 private:
  struct Reads {
    IntervalMap<Instant> times;
    Instant latest;
  };

  Instant dropping_at_ = Instant::min();
  std::unique_ptr<Reads> reads_;
};

}  // namespace sw
