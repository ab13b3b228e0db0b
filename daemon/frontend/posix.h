// The edge where our types become the kernel's. Shared by all frontends.
#pragma once

#include <sys/stat.h>

#include "common/base/result.h"
#include "daemon/vfs/types.h"

namespace sw {

// Also logs the failures that an errno alone would not explain.
int errno_for(const Error& error);

struct stat to_stat(const Attributes& attributes);

}  // namespace sw
