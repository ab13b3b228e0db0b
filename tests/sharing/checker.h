#pragma once

#include "tests/sharing/history.h"

namespace sw::sharing {

// Whether some order of the round's steps agrees with real time and with the Model. The cost grows fast with the number
// of calls that overlap.
bool is_linearizable(const Round& round);

// Leaves out of a round that is not linearizable all that its fault does not need.
Round shrink(Round round);

}  // namespace sw::sharing
