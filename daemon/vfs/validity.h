#pragma once

#include <algorithm>

#include "daemon/vfs/types.h"

namespace sw {

// Whether what the filer last said of a node may still be used. Answers are dated by when their question was put, since
// an invalidation can overtake the answer that it outdates. Not synchronised.
//
//   kFresh --(a second passes)--> kExpired --(renew, or a new answer)--> kFresh
//   either --(invalidate)--> kInvalidated --(the answer to a later question)--> kFresh
class Validity {
 public:
  enum class State { kFresh, kExpired, kInvalidated };

  explicit Validity(Instant asked_at) : asked_at_(asked_at) {}

  State state(Instant now) const {
    if (invalidated()) return State::kInvalidated;
    return now < fresh_until() ? State::kFresh : State::kExpired;
  }

  // Zero unless it is fresh.
  Duration time_left(Instant now) const { return state(now) == State::kFresh ? fresh_until() - now : Duration::zero(); }

  Instant asked_at() const { return asked_at_; }

  // Whether the answer is to a question that was put after `then`, and has not been invalidated.
  bool asked_since(Instant then) const { return !invalidated() && asked_at_ > then; }

  void take_answer(Instant asked_at) { asked_at_ = asked_at; }

  // A change by this mount shows what is stored now. But an invalidation that came meanwhile may be of a later change.
  void take_own_change(Instant now) {
    if (invalidated()) invalidated_at_ = now;
    asked_at_ = now;
  }

  // For when any change since the question would have been an event.
  void renew(Instant now) { renewed_at_ = now; }

  // Also for the answers to all questions that were put up to `until`.
  void invalidate(Instant until = Instant::min()) { invalidated_at_ = std::max({invalidated_at_, asked_at_, until}); }

 private:
  bool invalidated() const { return invalidated_at_ >= asked_at_; }
  Instant fresh_until() const { return std::max(asked_at_, renewed_at_) + kCacheLifetime; }

  Instant asked_at_;
  Instant renewed_at_;
  Instant invalidated_at_ = Instant::min();
};

}  // namespace sw
