#pragma once

#include <cstdint>

#include "common/base/bytes.h"

namespace sw {

// The name-value pair of a needle that holds its block sums. An upload's header has "Seaweed-" before it.
inline constexpr std::string_view kBlockSumsPair = "Vfs-Sums";
inline constexpr std::size_t kMaxBlockSumsText = 2 * kKiB;

// CRC32C, the checksum of a needle's stored bytes. Pass the result so far to continue it over more bytes.
std::uint32_t crc32c(Bytes bytes, std::uint32_t so_far = 0);

// Whether `recorded` is `computed`, as it is or in the scrambled form that SeaweedFS stored before 3.09.
bool checksum_matches(std::uint32_t computed, std::uint32_t recorded);

}  // namespace sw
