// The edge where our types become the kernel's. Shared by all frontends.
#pragma once

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "client/meta/filer.h"
#include "common/base/result.h"
#include "daemon/vfs/types.h"

namespace sw {

// Also counts the request as failed, and logs the failures that an errno alone would not explain.
int errno_for(const Error& error);

struct stat to_stat(const Attributes& attributes);
struct statvfs to_statvfs(const Capacity& capacity);

// From the flags of setxattr.
XattrMode xattr_mode_of(unsigned flags);

FileKind kind_of(mode_t mode);
inline std::uint16_t permissions_of(mode_t mode) {
  return mode & 07777;
}
inline Timestamp to_timestamp(timespec time) {
  return {time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)};
}

}  // namespace sw
