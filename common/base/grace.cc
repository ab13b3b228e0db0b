#include "common/base/grace.h"

namespace sw {

bool Grace::holds() const {
  const Instant end = end_;
  return end != Instant() && system_clock().now() < end;
}

}  // namespace sw
