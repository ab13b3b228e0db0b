#include "daemon/meters/moved.h"

#include <utility>

namespace sw::meters {
namespace {

thread_local ops::Moved* innermost = nullptr;

}  // namespace

MovedScope::MovedScope() : outer_(std::exchange(innermost, &total_)) {}

MovedScope::~MovedScope() {
  innermost = outer_;
}

void credit(const ops::Moved& moved) {
  if (innermost != nullptr) *innermost += moved;
}

}  // namespace sw::meters
