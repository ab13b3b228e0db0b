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

// Writes %XX for each byte that is not a letter, a digit or in `plain`.
std::string percent_encode(std::string_view text, std::string_view plain);

}  // namespace sw
