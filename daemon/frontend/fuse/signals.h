#pragma once

#include <sys/types.h>

namespace sw::fuse {

// Whether the signal that interrupted this thread's request asks it to end, as Ctrl-C and kill do. Programs don't
// expect EINTR from files, so a timer or a child's exit must not fail their call. True if there is no way to tell.
bool asked_to_end(pid_t thread);

}  // namespace sw::fuse
