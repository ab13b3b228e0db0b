#include "common/counters/grace.h"

namespace sw::ops {

bool Grace::holds() const {
  const Instant end = end_;
  return end != Instant() && system_clock().now() < end;
}

}  // namespace sw::ops
