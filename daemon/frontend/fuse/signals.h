#pragma once

#include <sys/types.h>

#include "common/base/clock.h"

namespace sw::fuse {

// Whether the signal that interrupted this thread's request asks it to end, as Ctrl-C and kill do. Programs don't
// expect EINTR from files, so a timer or a child's exit must not fail their call. For a thread that we can't see, as
// from a container, any signal counts once the request has gone on for ten seconds more.
bool asked_to_end(pid_t thread, Duration since_signal);

// The same for fatal signals only.
bool is_being_killed(pid_t thread, Duration since_signal);

// The same for Ctrl-C and fatal signals only. A program that handles SIGTERM may be about to save its work.
bool asked_to_end_now(pid_t thread);

// Whether a signal has killed this thread, which is now closing its files.
bool is_dying(pid_t thread);

}  // namespace sw::fuse
