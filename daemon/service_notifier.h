#pragma once

#include <optional>
#include <string_view>

#include "daemon/host/helper_socket.h"
#include "daemon/host/record.h"
#include "daemon/settings/configuration.h"

namespace sw {

// The daemon as the rest of the host knows it: systemd, a mount helper that waits for it, and later ones. For the main
// thread, except that any may call reread() once it is configured.
class ServiceNotifier {
 public:
  // Adds to the flags what --unit implies, and the config file.
  // With `greet_helper`, it also takes the call of a mount helper that is waiting.
  Result<Configuration> configure(const OptionValues& flags, bool greet_helper);

  // The same, with the config file as it is now.
  Result<Configuration> reread() const;

  // Whether this is the unit of a FUSE mount that has since been unmounted.
  bool dismissed() const;

  // Empty unless a helper is waiting.
  UniqueFd take_mount_point() { return helper_.take_mount_point(); }

  // Publishes what will be served. For the module, call it with the device open; it then fails if mounts of other files
  // are left from an earlier daemon. `fuse_device` is that of an inherited mount.
  Status starting(const Configuration& configuration, dev_t fuse_device = 0);

  void ready(std::string_view status, dev_t fuse_device);
  void stopping();

  // The mount has gone, and so a restart needs no options.
  void forget_options();

  void ended(const Status& outcome);

 private:
  void publish();

  OptionValues given_;
  std::optional<host::Unit> unit_;
  host::WaitingHelper helper_;
  host::Record record_;
  host::Publication publication_{{}};
  bool serves_module_ = false;
};

}  // namespace sw
