// What the helper does for mount(8) and for umount(8). kInvalid means that it was called wrongly.
#pragma once

#include "mount-helper/arguments.h"

namespace sw::helper {

Status mount_command(const Arguments& arguments);

// For FUSE mounts. Returns once the daemon has stored everything and ended, unless something else still uses it.
Status umount_command(const Arguments& arguments);

}  // namespace sw::helper
