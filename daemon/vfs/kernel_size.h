#pragma once

#include <algorithm>

#include "daemon/vfs/types.h"

namespace sw {

// The size that the kernel takes a file to have. It ignores a reply that crosses an invalidation of the file. A short
// read then shows it the end, unless that crosses one too: it then hands out zeros up to the size that it had. So a
// smaller size counts only once a reply has got through. Not synchronised.
//
//   kKnown --(a smaller size is reported)--> kShrinking --(an open, a read or a second, with no invalidation)--> kKnown
//   kShrinking --(an invalidation)--> kInDoubt --(a report for a later request)--> kShrinking
//   kInDoubt --(a short read that crosses no invalidation)--> kKnown
class KernelSize {
 public:
  enum class State { kKnown, kShrinking, kInDoubt };

  // The longest that a read is taken to be on its way through the kernel and the daemon.
  static constexpr Duration kReadTime = std::chrono::milliseconds(500);

  State state() const {
    if (former_ <= reported_) return State::kKnown;
    return invalidated_at_ < requested_at_ ? State::kShrinking : State::kInDoubt;
  }

  std::uint64_t reported() const { return reported_; }

  // In the reply to a request that came at `requested_at`.
  void report(std::uint64_t size, Instant requested_at) {
    former_ = std::max(former_, reported_);
    reported_ = size;
    requested_at_ = requested_at;
  }

  // For what the kernel does itself, such as a truncate.
  void set(std::uint64_t size) { former_ = reported_ = size; }
  void extend_to(std::uint64_t size) { reported_ = std::max(reported_, size); }

  // The kernel acts at some time between these two, and usually at once.
  void begin_invalidation(Instant now) {
    if (now > requested_at_ + kCacheLifetime) note_request();
    invalidated_at_ = now;
    unseen_invalidation_at_ = now;
  }
  void end_invalidation(Instant now) { invalidated_at_ = now; }

  void note_request() {
    if (state() == State::kShrinking) former_ = reported_;
  }

  // If not, the read must fail. The kernel then asks once more, and that read comes after the invalidations so far.
  bool admit_short_read(Instant now) {
    if (state() != State::kInDoubt) return true;
    if (std::exchange(unseen_invalidation_at_, Instant::min()) > now - kReadTime) return false;
    former_ = reported_;
    return true;
  }

 private:
  std::uint64_t reported_ = 0;
  std::uint64_t former_ = 0;
  Instant requested_at_;
  Instant invalidated_at_ = Instant::min();
  Instant unseen_invalidation_at_ = Instant::min();  // the latest, unless a read has been refused for it
};

}  // namespace sw
