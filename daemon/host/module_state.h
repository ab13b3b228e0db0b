#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/base/result.h"

namespace sw::host {

// What sysfs says about the loaded seaweedvfs module.
struct ModuleState {
  std::string version;
  bool distributed_locks = false;
  std::uint64_t references = 0;  // one for the open device, and one for each file system in any namespace

  // Nothing if it is not loaded.
  static std::optional<ModuleState> read();
};

// Whether this process could mount by FUSE, as far as opening /dev/fuse tells. Where not, the module stands in.
Status check_fuse_device();

}  // namespace sw::host
