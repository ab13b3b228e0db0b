// Values as people type them. Spaces around a value and the case of letters don't matter; errors show a valid example.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"

namespace sw {

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);

// The trimmed, non-empty pieces between separators.
std::vector<std::string> split_list(std::string_view text, char separator = ',');

// Digits of `base` and nothing else, for machine-made text.
std::optional<std::uint64_t> parse_digits(std::string_view text, int base = 10);

// Decimal, or hexadecimal after 0x.
Result<std::uint64_t> parse_number(std::string_view text, std::uint64_t min, std::uint64_t max);
Result<bool> parse_bool(std::string_view text);

// "4096", "512k", "1.5GiB", "64 MB". Every unit is a power of 1024.
Result<std::uint64_t> parse_size(std::string_view text, std::uint64_t min, std::uint64_t max);

// "500ms", "2s", "1.5m", "1h". A bare number is seconds.
Result<Duration> parse_duration(std::string_view text, Duration min, Duration max);

std::string format_size(std::uint64_t bytes);
std::string format_duration(Duration duration);

}  // namespace sw
