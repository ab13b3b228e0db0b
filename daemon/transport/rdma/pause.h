#pragma once

#include <algorithm>

#include "common/base/clock.h"

namespace sw {

// How long something that has failed `repeats` times before rests until it is tried again.
inline Duration doubled_pause(Duration first, unsigned repeats, Duration longest) {
  return std::min(first * (1 << std::min(repeats, 16U)), longest);
}

}  // namespace sw
