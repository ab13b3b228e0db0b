#pragma once

#include <memory>
#include <optional>

#include "daemon/vfs/types.h"

namespace sw {

// A file that this mount has just created for a writer, until its first commit. Meanwhile its creator's attributes can
// wait for that commit, and the created entry can save the commit its lookup. Not synchronised.
//
//   kNotNew --(create)--> kAsCreated --(a lookup, or the entry is taken)--> kLookedUp
//   either --(end)--> kNotNew
class NewFile {
 public:
  enum class State { kNotNew, kAsCreated, kLookedUp };

  State state() const { return state_; }

  bool is_being_created_by(Caller caller) const {
    return state_ != State::kNotNew && caller == creator_ && caller != kUnknownCaller;
  }

  void create(Entry entry, Caller creator) {
    entry_ = std::make_unique<Entry>(std::move(entry));
    creator_ = creator;
    state_ = State::kAsCreated;
  }

  // Nothing unless the state is kAsCreated, which this ends.
  std::optional<Entry> take_entry() {
    if (state_ != State::kAsCreated) return std::nullopt;
    state_ = State::kLookedUp;
    return std::move(*std::exchange(entry_, nullptr));
  }

  void end() {
    entry_.reset();
    state_ = State::kNotNew;
  }

 private:
  std::unique_ptr<Entry> entry_;
  Caller creator_{};
  State state_ = State::kNotNew;
};

}  // namespace sw
