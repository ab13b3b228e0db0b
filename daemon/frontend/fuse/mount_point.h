#pragma once

#include <cstdint>
#include <filesystem>

#include "common/base/result.h"
#include "daemon/filer/entry.h"

namespace sw::fuse {

// A folder that FUSE can be mounted on.
struct MountPoint {
  std::filesystem::path path;  // absolute, with no symbolic links
  Metadata covered;            // of the folder itself

  // Errors name the cause and the cure.
  static Result<MountPoint> check(const std::filesystem::path& given);

  // Sets how far the kernel reads ahead on the mount that is now here. Needs root; a refusal only costs speed.
  void set_read_ahead(std::uint64_t bytes) const;
};

}  // namespace sw::fuse
