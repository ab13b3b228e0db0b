#pragma once

#include "mount-helper/job.h"

namespace sw::helper {

// Starts a daemon for this mount alone, and returns its unit once the mount answers.
Result<host::Unit> mount_by_fuse(const Job& job);

// A daemon that has died is started again with its mount's options. This calls that off for a mount point.
Status dismiss_successors(const std::filesystem::path& point, Instant give_up);

// So that such a successor mounts with these.
Status remember_flags(const host::Unit& unit, const std::string& flags);

}  // namespace sw::helper
