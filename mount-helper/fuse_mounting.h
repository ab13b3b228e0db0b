#pragma once

#include "mount-helper/job.h"

namespace sw::helper {

// Starts a daemon for this mount alone, and returns its unit once the mount answers.
Result<host::Unit> mount_by_fuse(const Job& job);

}  // namespace sw::helper
