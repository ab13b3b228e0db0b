#pragma once

#include "client/meta/filer.h"
#include "daemon/vfs/types.h"

namespace sw {

// The entry for Vfs's constructor. Makes the directory, like `mkdir -p`, unless the mount is read-only. `mount_point`
// gives the owner and the mode of "/" and of what is made.
Result<Entry> open_root(Filer& filer, const VfsOptions& options, const Metadata& mount_point);

}  // namespace sw
