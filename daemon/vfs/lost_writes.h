#pragma once

#include <cstdint>
#include <memory>

#include "common/base/result.h"

namespace sw {

// Counts the times that writes to a file were accepted and then could not be stored. Not synchronised.
//
//   kNone --(add)--> kUnreported --(mark_reported)--> kReported --(add)--> kUnreported
class LostWrites {
 public:
  enum class State { kNone, kUnreported, kReported };

  LostWrites() = default;
  LostWrites(std::uint64_t count, Error cause, State state)
      : record_(std::make_shared<const Record>(Record{count, std::move(cause), state})) {}

  State state() const { return record_ ? record_->state : State::kNone; }
  std::uint64_t count() const { return record_ ? record_->count : 0; }

  // Of the latest loss. There must have been one.
  const Error& cause() const { return record_->cause; }

  void add(const Error& why) { *this = {count() + 1, why, State::kUnreported}; }

  // A program has been given the error. False if that changes nothing.
  bool mark_reported() {
    if (state() != State::kUnreported) return false;
    *this = {count(), cause(), State::kReported};
    return true;
  }

 private:
  struct Record {
    std::uint64_t count = 0;
    Error cause;
    State state{};
  };

  std::shared_ptr<const Record> record_;  // on the heap, since hardly any node has one
};

}  // namespace sw
