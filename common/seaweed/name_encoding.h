// Linux takes any bytes for a name, and SeaweedFS only UTF-8. So a name that is not UTF-8 is stored as U+FDD0, followed
// by each of its bytes as the character of that number. Unicode sets U+FDD0 aside for private purposes such as this.
// Every other name is stored as it is, unless it looks exactly like such an encoding, and is then encoded in its turn.
#pragma once

#include <string>
#include <string_view>

namespace sw {

bool is_utf8(std::string_view text);

// Each undoes the other. They take a name, or a path such as a link's target, whose parts they treat one by one.
std::string encode_name(std::string_view bytes);
std::string decode_name(std::string_view stored);

}  // namespace sw
