// The system calls that make a mount of the module, once its daemon is serving.
#pragma once

#include "mount-helper/job.h"

namespace sw::helper {

// `served` is the daemon's root, within which the job's must lie. Take the module's turn first.
Status mount_module(const Job& job, const FilerPath& served);

// Sets the flags of this mount alone, and not of others that share its file system.
Status set_mount_flags(const std::filesystem::path& point, const host::MountFlags& flags);

}  // namespace sw::helper
