#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace sw::host {

// What sysfs says about the loaded seaweedvfs module.
struct ModuleState {
  std::string version;
  bool distributed_locks = false;
  std::uint64_t references = 0;  // one for the open device, and one for each file system in any namespace

  // Nothing if it is not loaded.
  static std::optional<ModuleState> read();
};

}  // namespace sw::host
