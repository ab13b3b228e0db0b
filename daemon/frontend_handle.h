// How the daemon comes by its frontend. Nothing else in this directory makes one.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "common/base/unique_fd.h"
#include "daemon/frontend/frontend.h"
#include "daemon/settings/settings.h"

namespace sw {

// Who the file system is served to.
struct FrontendHandle {
  std::unique_ptr<Frontend> frontend;
  Metadata covered;                   // lends its owner and mode to a root that has none
  std::filesystem::path mount_point;  // empty for the module

  bool is_fuse() const { return frontend->kind() == FrontendKind::kFuse; }

  // What operators call this daemon.
  std::string name() const { return is_fuse() ? mount_point.string() : "module"; }
};

// The frontend is not started yet. `handed` is the mount point from a waiting helper, or empty. `bundle` must outlive
// the result.
Result<FrontendHandle> open_frontend(const Settings& settings, UniqueFd handed, handover::Bundle& bundle);

}  // namespace sw
