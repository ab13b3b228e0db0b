#pragma once

#include <string>
#include <string_view>

#include "common/base/bytes.h"

namespace sw {

// The standard alphabet, with padding.
std::string to_base64(Bytes bytes);

// Empty if it is not that.
std::string from_base64(std::string_view text);

}  // namespace sw
