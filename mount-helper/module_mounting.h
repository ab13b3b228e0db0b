#pragma once

#include "mount-helper/helper_locks.h"
#include "mount-helper/job.h"

namespace sw::helper {

// If the module is chosen, loads it, brings its daemon into the state that the job needs, and mounts. If the outcome
// says FUSE, the module was not chosen or was ruled out, and nothing is mounted.
Result<Outcome> try_module(const Job& job, HelperLocks& locks);

}  // namespace sw::helper
