// How the mount helper and a starting daemon talk, whether or not systemd stands between them.
//
// The helper sends the mount point as a descriptor: while an automount is pending, any other process that walks that
// path waits for the helper to finish. The daemon answers once, with "ready" or with why it failed.
#pragma once

#include <filesystem>
#include <optional>

#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "daemon/host/units.h"

namespace sw::host {

// The daemon's end. One made by default has no helper, and does nothing.
class WaitingHelper {
 public:
  // There is none after a restart, or a start by hand.
  static WaitingHelper find(const Unit& unit);

  // Empty without a helper.
  UniqueFd take_mount_point() { return std::move(mount_point_); }

  // Only the first counts.
  void report(const Status& outcome);

 private:
  UniqueFd connection_;
  UniqueFd mount_point_;
};

// The helper's end. `mount_point` must stay open while it lives.
class AwaitedDaemon {
 public:
  AwaitedDaemon(const Unit& unit, int mount_point) : path_(unit.socket_file()), mount_point_(mount_point) {}
  AwaitedDaemon(const AwaitedDaemon&) = delete;
  AwaitedDaemon& operator=(const AwaitedDaemon&) = delete;
  ~AwaitedDaemon();

  Status listen();

  // The daemon's report, or nothing if it has made none yet. Never blocks.
  std::optional<Status> poll();

 private:
  const std::filesystem::path path_;
  const int mount_point_;
  UniqueFd listener_;
  UniqueFd connection_;
};

}  // namespace sw::host
