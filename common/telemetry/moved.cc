#include "common/telemetry/moved.h"

#include <utility>

namespace sw::telemetry {
namespace {

thread_local telemetry::Moved* innermost = nullptr;

}  // namespace

MovedScope::MovedScope() : outer_(std::exchange(innermost, &total_)) {}

MovedScope::~MovedScope() {
  innermost = outer_;
}

void credit(const telemetry::Moved& moved) {
  if (innermost != nullptr) *innermost += moved;
}

}  // namespace sw::telemetry
