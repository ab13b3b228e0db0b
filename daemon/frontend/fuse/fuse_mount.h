#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/frontend/fuse/mount_point.h"
#include "daemon/vfs/vfs.h"

namespace sw::fuse {

struct MountSettings {
  MountPoint point;
  std::string source;  // what the mount table shows
  bool allow_other = false;
};

// One FUSE mount. It exists before the Vfs, which needs it as its KernelCache.
class FuseMount : public KernelCache {
 public:
  // Mounts and serves on threads of its own. `on_gone` is called, on one of them, if somebody unmounts.
  virtual Status start(Vfs& vfs, std::function<void()> on_gone) = 0;

  // Answers what is in flight and unmounts. Call it before the Vfs goes.
  virtual void stop() = 0;
};

std::unique_ptr<FuseMount> make_fuse_mount(MountSettings settings);

}  // namespace sw::fuse
