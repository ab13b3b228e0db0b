#pragma once

#include <fmt/core.h>

#include <compare>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/seaweed/name_encoding.h"

namespace sw {

// An absolute path in the filer, with no empty, "." or ".." parts. The default is the root.
class FilerPath {
 public:
  FilerPath() = default;

  // Tolerates missing, doubled and trailing slashes.
  static Result<FilerPath> parse(std::string_view text);

  // `name` must have passed check_name.
  FilerPath child(std::string_view name) const;
  FilerPath parent() const;
  std::string_view name() const;

  // Whether this is `directory` or lies below it.
  bool within(const FilerPath& directory) const;

  // What follows `directory` and its slash in this path, which lies below it.
  std::string_view relative_to(const FilerPath& directory) const;

  // Where this path, which is within `from`, ends up if that is renamed to `to`.
  FilerPath moved(const FilerPath& from, const FilerPath& to) const;

  bool is_root() const { return text_.size() == 1; }
  const std::string& str() const { return text_; }
  auto operator<=>(const FilerPath&) const = default;

 private:
  std::string text_ = "/";
};

inline constexpr std::size_t kMaxNameLength = 255;

// Whether the filer can hold this name unaltered: kNameTooLong, kBadEncoding (not UTF-8) or kInvalid if not.
Status check_name(std::string_view name);

}  // namespace sw

template <>
struct fmt::formatter<sw::FilerPath> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const sw::FilerPath& path, format_context& context) {
    return fmt::format_to(context.out(), "{}", path.str());
  }
};
