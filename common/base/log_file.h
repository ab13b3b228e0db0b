// The file that stderr was sent to, if it is one.
#pragma once

#include "common/base/result.h"

namespace sw::log {

// Opens the file again by the name that it had when the program started, for after a rotation. Does nothing if stderr
// is a terminal, a pipe or the journal.
Status reopen();

}  // namespace sw::log
