#pragma once

#include <filesystem>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw::helper {

// Keeps helpers that run at once, as at boot, out of each other's way. Whatever is held ends with this.
class HelperLocks {
 public:
  // Also makes the directory of the units' files.
  static Result<HelperLocks> open();

  Status take_mount_point(const std::filesystem::path& point, Instant give_up);

  // The right to look at the module and act on what is seen. Don't hold it while a filer is waited for.
  Status take_module(Instant give_up);
  void release_module();

  // Says that this helper counts on the module's daemon, which may have no mounts yet.
  void await_daemon();
  bool others_await_daemon() const;

 private:
  bool set(short type, off_t byte);

  UniqueFd file_;
};

}  // namespace sw::helper
