// A volume's TTL, which SeaweedFS keeps as a count of up to 255 and a unit.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace sw {

// As in a filer's rule, such as "3d". The unit is minutes if it is left out. Zero for none.
std::chrono::seconds parse_volume_ttl(std::string_view text);

// The `ttl_sec` for an assignment whose needles last at least as long as their file, which is for ever if `ttl` is
// zero.
std::int32_t ttl_to_assign(std::chrono::seconds ttl);

}  // namespace sw
