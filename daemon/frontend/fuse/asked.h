#pragma once

#include "common/base/bytes.h"
#include "common/telemetry/requests.h"

namespace sw::fuse {

// A request as the statistics count it. The name points into `request`.
telemetry::Asked asked_in(Bytes request);

}  // namespace sw::fuse
