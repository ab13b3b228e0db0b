#include "client/meta/ttl.h"

#include <algorithm>
#include <array>

#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::string_view kUnitLetters = "mhdwMy";
constexpr std::array<std::int64_t, 6> kUnitSeconds = {60, 3600, 86'400, 604'800, 2'592'000, 31'536'000};

// Zero would get the TTL of whatever rule covers the file by now. The filer passes this on as no TTL.
constexpr std::int32_t kNoTtl = -1;

}  // namespace

std::chrono::seconds parse_volume_ttl(std::string_view text) {
  const std::size_t unit = text.empty() ? std::string_view::npos : kUnitLetters.find(text.back());
  if (unit != std::string_view::npos) text.remove_suffix(1);
  const auto count = static_cast<std::int64_t>(std::min<std::uint64_t>(parse_digits(text).value_or(0), UINT8_MAX));
  return std::chrono::seconds(
      std::min<std::int64_t>(count * kUnitSeconds.at(unit < kUnitSeconds.size() ? unit : 0), INT32_MAX));
}

// The filer rounds down to what a volume can have, so this rounds up first.
std::int32_t ttl_to_assign(std::chrono::seconds ttl) {
  if (ttl <= std::chrono::seconds()) return kNoTtl;
  for (const std::int64_t unit : kUnitSeconds) {
    const std::int64_t count = (ttl.count() + unit - 1) / unit;
    if (count <= UINT8_MAX && count * unit <= INT32_MAX) return static_cast<std::int32_t>(count * unit);
  }
  return kNoTtl;
}

}  // namespace sw
