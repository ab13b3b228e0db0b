#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/base/unique_fd.h"
#include "daemon/host/units.h"
#include "mount-helper/frontend_choice.h"
#include "mount-helper/waiting.h"

namespace sw::helper {

// One mount that is to be made.
struct Job {
  FrontendRequest wanted;
  OptionValues handed;          // for its daemon: what the mount names, with filer, directory and flags settled
  std::string source;           // for the mount table
  std::string user_options;     // likewise
  std::filesystem::path point;  // absolute, with no symbolic links
  UniqueFd directory;           // the mount point
  bool fake = false;            // decide, but do nothing

  const Settings& settings() const { return wanted.configuration.settings; }

  // For a wait that starts now. The daemon minds mount-timeout itself, so this is only for one that hangs.
  Instant deadline() const {
    return after(settings().mount_timeout.value_or(kDefaultMountTimeout) + std::chrono::seconds(25));
  }
};

// What `mount -v` tells.
struct Outcome {
  FrontendKind frontend{};
  std::string reason;              // why it is that one
  std::optional<host::Unit> unit;  // absent for a daemon that was started by hand
};

}  // namespace sw::helper
