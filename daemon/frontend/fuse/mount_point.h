#pragma once

#include <cstdint>
#include <filesystem>

#include "client/meta/entry.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw::fuse {

// A directory that FUSE can be mounted on.
struct MountPoint {
  std::filesystem::path path;  // absolute, with no symbolic links
  Metadata covered;            // of the directory itself
  UniqueFd directory;          // reaches it without a walk along `path`

  // Errors name the cause and the cure.
  static Result<MountPoint> check(const std::filesystem::path& given);

  // For a directory that the mount helper has checked and opened. It does not touch `path`.
  static Result<MountPoint> adopt(std::filesystem::path path, UniqueFd directory);

  // Sets how far the kernel reads ahead on the mount that is now here. Needs root; a refusal only costs speed.
  void set_read_ahead(std::uint64_t bytes) const;
};

Result<Metadata> directory_metadata(int fd);

}  // namespace sw::fuse
