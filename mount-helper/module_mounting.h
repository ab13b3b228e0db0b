#pragma once

#include "mount-helper/job.h"
#include "mount-helper/turns.h"

namespace sw::helper {

// Loads the module, brings its daemon into the state that the job needs, and mounts. If the outcome says FUSE, the
// module was ruled out and nothing is mounted.
Result<Outcome> try_module(const Job& job, Turns& turns);

}  // namespace sw::helper
