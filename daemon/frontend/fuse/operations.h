#pragma once

#include <fuse_lowlevel.h>

#include <atomic>

#include "daemon/vfs/vfs.h"

namespace sw::fuse {

// The most that one request reads or writes; libfuse 3.14 allows no more.
inline constexpr std::size_t kLargestTransfer = kMiB;

// What a session's user data points to.
struct Context {
  Vfs* vfs = nullptr;
  std::atomic<bool> init_answered = false;
};

// Translates requests to calls on the Vfs, and holds no policy.
const fuse_lowlevel_ops& operations();

}  // namespace sw::fuse
