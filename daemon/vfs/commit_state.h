#pragma once

#include "common/base/clock.h"

namespace sw {

// Whether this mount is changing a node's entry. A lookup that runs beside the change might or might not show it, so
// its answer is of no use. Not synchronised.
class CommitState {
 public:
  void begin() { state_ = State::kInFlight; }

  // Whatever has come of it.
  void end(Instant now) {
    state_ = State::kIdle;
    ended_at_ = now;
  }

  // Whether a commit has been in flight at any time after `then`.
  bool active_since(Instant then) const { return state_ == State::kInFlight || ended_at_ > then; }

 private:
  enum class State { kIdle, kInFlight };

  Instant ended_at_;
  State state_ = State::kIdle;
};

}  // namespace sw
