#include "common/telemetry/grace.h"

namespace sw::telemetry {

bool Grace::holds() const {
  const Instant end = end_;
  return end != Instant() && system_clock().now() < end;
}

}  // namespace sw::telemetry
