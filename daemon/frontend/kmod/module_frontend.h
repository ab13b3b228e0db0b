#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "daemon/frontend/frontend.h"

namespace sw::kmod {

struct ModuleSettings {
  std::optional<int> device_fd;  // inherited, in place of /dev/seaweedvfs
  std::filesystem::path state_dir;
  bool io_uring = false;
};

// Serves the seaweedvfs kernel module. Its requests wait from now on, and its mounts outlive the daemon. Errors name
// the cause and the cure. `bundle` must outlive it.
Result<std::unique_ptr<Frontend>> make_module_frontend(const ModuleSettings& settings, handover::Bundle& bundle);

}  // namespace sw::kmod
