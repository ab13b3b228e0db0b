#pragma once

#include <memory>
#include <string>

#include "daemon/frontend/frontend.h"
#include "daemon/frontend/fuse/mount_point.h"
#include "daemon/host/mount_flags.h"

namespace sw::fuse {

struct MountSettings {
  MountPoint point;
  std::string source;  // what the mount table shows
  bool allow_other = false;
  host::MountFlags flags;
  std::uint64_t memory_budget = 0;
};

// Starting it mounts, unless the bundle has a mount, and stopping it unmounts. `bundle` must outlive it.
std::unique_ptr<Frontend> make_fuse_mount(MountSettings settings, handover::Bundle& bundle);

}  // namespace sw::fuse
