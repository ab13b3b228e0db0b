// Mount options as mount(8) reads them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace sw::host {

// The options that any file system takes.
struct MountFlags {
  unsigned long bits = 0;  // MS_RDONLY, MS_NOSUID and the like
  std::string security;    // SELinux's options, as mount(2) takes them

  // "ro,nosuid". Of two that contradict each other, the later counts.
  static Result<MountFlags> parse(std::string_view text);

  bool read_only() const;
};

// A list of mount options, sorted by whose they are.
struct MountOptions {
  struct Specific {
    std::string name;
    std::optional<std::string> value;  // without the quotes that let it hold commas
  };

  bool remount = false;
  std::string flags;       // for MountFlags::parse
  std::string user_space;  // for mount(8) and systemd, such as _netdev
  std::vector<Specific> specific;

  static Result<MountOptions> parse(std::string_view text);
};

}  // namespace sw::host
