#include "common/telemetry/moved.h"

#include <utility>

namespace sw::telemetry {
namespace {

thread_local Moved* innermost = nullptr;

}  // namespace

MovedScope::MovedScope() : outer_(std::exchange(innermost, &total_)) {}

MovedScope::~MovedScope() {
  innermost = outer_;
}

void credit(const Moved& moved) {
  if (innermost != nullptr) *innermost += moved;
}

}  // namespace sw::telemetry
