// Whether a mount gets the module or FUSE. Nothing here looks at the system.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "daemon/host/module_state.h"
#include "daemon/host/record.h"
#include "daemon/settings/configuration.h"

namespace sw::helper {

inline constexpr std::string_view kTestedModuleVersion = "0.1.4";

struct FrontendRequest {
  Configuration configuration;  // the mount's options on top of the config file
  OptionValues named;           // what the mount itself asks for
  bool borrows_tree = false;    // no filer is named anywhere, so it is for whatever the module's daemon serves
};

struct ModuleView {
  enum class Device { kUnusable, kFree, kHeld };

  std::optional<host::ModuleState> module;
  Device device = Device::kUnusable;
  std::optional<host::FoundRecord> daemon;  // the latest that published a record
  bool awaited = false;                     // another helper is about to mount with that daemon
  bool sandboxed = false;                   // a new daemon would be one of systemd's units
  bool has_fuse = true;
};

struct Choice {
  enum class Step {
    kFuse,
    kMount,  // on the module, whose daemon suits
    // After these, choose again.
    kStartDaemon,
    kStopDaemon,
    kWait,
  };

  Step step{};
  std::string reason;  // why not the module, or what is waited for
};

// What rules the module out on any host.
std::optional<std::string> need_for_fuse(const FrontendRequest& wanted);

// What chooses the module, which is never the default: its descriptors can reach the wrong file when hosts share
// files. Of the view, this reads only `daemon` and `has_fuse`.
std::optional<std::string> call_for_module(const FrontendRequest& wanted, const ModuleView& view);

// Fails if the module does not suit and FUSE can't stand in: under frontend=kmod, or on a host without it.
Result<Choice> choose_frontend(const FrontendRequest& wanted, const ModuleView& view);

// Whether an option comes to the same in both, be it by default.
bool same_value(std::string_view name, const OptionValues& one, const OptionValues& other);

// Whether it is about making the mount, rather than about how the daemon serves it.
bool is_about_mounting(std::string_view name);

}  // namespace sw::helper
