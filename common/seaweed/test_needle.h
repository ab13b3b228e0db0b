// A needle that no cluster has and every exporter grants, so that a fabric can be tried before anything is stored.
#pragma once

#include <endian.h>

#include <cstring>

#include "common/base/bytes.h"
#include "common/seaweed/file_id.h"

namespace sw {

inline constexpr FileId kTestNeedle{VolumeId{0}, NeedleId{1}, Cookie{0}};
inline constexpr std::uint64_t kTestNeedleBytes = 8 * kMiB;

// Its first bytes. No two of its words are alike, so a misplaced packet shows.
inline void fill_as_test_needle(MutableBytes out) {
  for (std::size_t at = 0; at < out.size(); at += sizeof(std::uint64_t)) {
    const std::uint64_t word = htole64((at / sizeof word + 1) * 0x9e3779b97f4a7c15);
    std::memcpy(out.data() + at, &word, std::min(sizeof word, out.size() - at));
  }
}

}  // namespace sw
