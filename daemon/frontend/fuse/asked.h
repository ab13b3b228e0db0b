#pragma once

#include "common/base/bytes.h"
#include "daemon/meters/requests.h"

namespace sw::fuse {

// A request as the meters count it. The name points into `request`.
meters::Asked asked_in(Bytes request);

}  // namespace sw::fuse
