#pragma once

#include <fmt/core.h>

#include <compare>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace sw {

enum class VolumeId : std::uint32_t {};
enum class NeedleId : std::uint64_t {};
enum class Cookie : std::uint32_t {};

// The number inside one of the id types.
template <typename Id>
  requires std::is_enum_v<Id>
constexpr auto raw(Id id) {
  return static_cast<std::underlying_type_t<Id>>(id);
}

// Names one needle in a cluster.
struct FileId {
  VolumeId volume{};
  NeedleId needle{};
  Cookie cookie{};

  // "6,01d9fddf3e", or that with "_N", which adds N to the needle id.
  static Result<FileId> parse(std::string_view text);

  // SeaweedFS's plain form, never with a suffix.
  std::string str() const;
  auto operator<=>(const FileId&) const = default;
};

// For showing a needle to those who may not read it: the cookie is the secret part of its id.
inline std::string without_cookie(const FileId& id) {
  return fmt::format("{},{:x}", raw(id.volume), raw(id.needle));
}

}  // namespace sw

template <>
struct std::hash<sw::FileId> {
  std::size_t operator()(const sw::FileId& id) const noexcept {
    return (sw::raw(id.needle) * 0x9e3779b97f4a7c15) ^ (std::uint64_t{sw::raw(id.volume)} << 32) ^ sw::raw(id.cookie);
  }
};

template <>
struct fmt::formatter<sw::FileId> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const sw::FileId& id, format_context& context) {
    return fmt::format_to(context.out(), "{}", id.str());
  }
};
