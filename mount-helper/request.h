#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/options.h"

namespace sw::helper {

// A mount's source and options, in the daemon's terms.
struct Request {
  bool remount = false;
  std::string flags;       // mount(8)'s own, such as "ro,nosuid"
  std::string user_space;  // such as "_netdev"
  OptionValues given;      // with the filers and the directory that the source names
  std::vector<std::string> warnings;

  // With `sloppy`, an unknown option is a warning.
  static Result<Request> parse(std::string_view source, std::string_view options, bool sloppy);
};

}  // namespace sw::helper
