#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "client/meta/entry.h"
#include "common/base/result.h"

namespace sw::disk_cache {

inline constexpr std::size_t kShards = 256;

// Stands for a chunk's bytes. A file id alone does not: a restarted master can hand one out again, and every cluster
// uses the same ones.
struct ChunkName {
  std::array<std::byte, 16> digest{};

  static Result<ChunkName> of(std::string_view cluster, const Chunk& chunk);

  // Nothing unless str() made the text. That ends in a checksum, so no other program's file is taken for ours.
  static std::optional<ChunkName> parse(std::string_view text);

  std::string str() const;
  std::size_t shard() const { return std::to_integer<std::size_t>(digest[0]); }
  auto operator<=>(const ChunkName&) const = default;
};

}  // namespace sw::disk_cache
