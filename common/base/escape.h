// Any bytes as text that is safe in a name. Letters, digits and the characters in `plain` stay as they are.
#pragma once

#include <string>
#include <string_view>

namespace sw {

// Every other byte becomes %XX, as in a URL.
std::string percent_encode(std::string_view text, std::string_view plain);

// Every other byte becomes \xNN, as in the name of a systemd unit.
std::string hex_escape(std::string_view text, std::string_view plain);
std::string hex_unescape(std::string_view text);

}  // namespace sw
