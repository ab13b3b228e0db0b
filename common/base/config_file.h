// Files of KEY=value lines, as people write them for a shell or for systemd's EnvironmentFile. Nothing is expanded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace sw {

struct ConfigLine {
  std::string key;
  Result<std::string> value;  // kInvalid, with the place, if the line is no setting; the key is then its first word
  std::string place;          // "FILE:LINE"
};

// Takes any line ends, a UTF-8 byte order mark, quotes, `export`, spaces around `=`, comments, blank
// lines, and a backslash that continues a line.
std::vector<ConfigLine> parse_config(std::string_view text, std::string_view file_name);

}  // namespace sw
