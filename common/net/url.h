#pragma once

#include <string>
#include <string_view>

#include "common/base/host_port.h"

namespace sw {

struct Url {
  bool https = false;
  HostPort server;
  std::string target;  // path and query

  // An error never repeats the text, which may hold a secret.
  static Result<Url> parse(std::string_view text);
};

}  // namespace sw
