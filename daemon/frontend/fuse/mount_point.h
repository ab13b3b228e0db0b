#pragma once

#include <cstdint>
#include <filesystem>

#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "client/meta/entry.h"

namespace sw::fuse {

// A folder that FUSE can be mounted on.
struct MountPoint {
  std::filesystem::path path;  // absolute, with no symbolic links
  Metadata covered;            // of the folder itself
  UniqueFd folder;             // reaches it without a walk along `path`

  // Errors name the cause and the cure.
  static Result<MountPoint> check(const std::filesystem::path& given);

  // For a folder that the mount helper has checked and opened. It does not touch `path`.
  static Result<MountPoint> adopt(std::filesystem::path path, UniqueFd folder);

  // Sets how far the kernel reads ahead on the mount that is now here. Needs root; a refusal only costs speed.
  void set_read_ahead(std::uint64_t bytes) const;
};

Result<Metadata> folder_metadata(int fd);

}  // namespace sw::fuse
