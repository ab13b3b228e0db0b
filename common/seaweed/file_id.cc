#include "common/seaweed/file_id.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "common/base/parse.h"

namespace sw {

Result<FileId> FileId::parse(std::string_view text) {
  constexpr std::size_t kCookieDigits = 8;
  const auto malformed = [text] { return fail(Errc::kInvalid, "'{}' is not a file id", text.substr(0, 64)); };

  const auto comma = text.find(',');
  if (comma == std::string_view::npos) return malformed();
  const std::string_view tail = text.substr(comma + 1);
  const auto underscore = tail.find('_');
  const std::string_view hex = tail.substr(0, underscore);
  if (hex.size() <= kCookieDigits) return malformed();

  const auto volume = parse_digits(text.substr(0, comma));
  const auto needle = parse_digits(hex.substr(0, hex.size() - kCookieDigits), 16);
  const auto cookie = parse_digits(hex.substr(hex.size() - kCookieDigits), 16);
  const auto delta = parse_digits(underscore == std::string_view::npos ? "0" : tail.substr(underscore + 1));
  if (!volume || !needle || !cookie || !delta || *volume > std::numeric_limits<std::uint32_t>::max() ||
      *needle + *delta < *needle) {
    return malformed();
  }
  return FileId{static_cast<VolumeId>(*volume), NeedleId{*needle + *delta}, static_cast<Cookie>(*cookie)};
}

std::string FileId::str() const {
  const int needle_bytes = std::max(1, (71 - std::countl_zero(raw(needle))) / 8);
  return fmt::format("{},{:0{}x}{:08x}", raw(volume), raw(needle), needle_bytes * 2, raw(cookie));
}

}  // namespace sw
