#include "common/base/config_file.h"

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cctype>
#include <optional>

#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr std::size_t kLongestExcerpt = 60;

std::string as_utf8(std::string_view text) {
  const bool big_endian = text.starts_with("\xfe\xff");
  if (!big_endian && !text.starts_with("\xff\xfe")) return std::string(text);
  std::u16string units;
  for (std::size_t at = 2; at + 1 < text.size(); at += 2) {
    const auto high = static_cast<unsigned char>(text[big_endian ? at : at + 1]);
    const auto low = static_cast<unsigned char>(text[big_endian ? at + 1 : at]);
    units += static_cast<char16_t>(high << 8 | low);
  }
  return boost::locale::conv::utf_to_utf<char>(units);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

bool is_blank(char c) {
  return c == ' ' || c == '\t';
}

bool is_key(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  });
}

// Nothing if a quote is left open.
std::optional<std::string> parse_value(std::string_view text) {
  std::string value;
  std::size_t wanted = 0;  // the length without unquoted spaces at the end
  char quote = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const bool escapes = c == '\\' && quote != '\'' && at + 1 < text.size() &&
                         (quote == 0 || std::string_view("\"\\$`").find(text[at + 1]) != std::string_view::npos);
    if (quote == 0 && c == '#' && at > 0 && is_blank(text[at - 1])) break;
    if (escapes) {
      value += text[++at];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else if (quote == 0 && is_blank(c)) {
      if (!value.empty()) value += c;
      continue;
    } else {
      value += c;
    }
    wanted = value.size();
  }
  return quote == 0 ? std::optional(value.substr(0, wanted)) : std::nullopt;
}

Result<ConfigLine> parse_line(std::string_view line, std::string place) {
  constexpr std::string_view kExport = "export";
  const auto equals = line.find('=');
  std::string_view key = trim(line.substr(0, equals));
  if (key.starts_with(kExport) && key.size() > kExport.size() && is_blank(key[kExport.size()])) {
    key = trim(key.substr(kExport.size()));
  }
  if (equals == std::string_view::npos || !is_key(key) || line.find('\0') != std::string_view::npos) {
    return fail(Errc::kInvalid, "{}: '{}' is not a setting; write KEY=value, or start a comment with #", place,
                line.substr(0, kLongestExcerpt));
  }
  const auto value = parse_value(line.substr(equals + 1));
  if (!value)
    return fail(Errc::kInvalid, "{}: {} has a quote that is not closed; close it on the same line", place, key);
  return ConfigLine{std::string(key), *value, std::move(place)};
}

}  // namespace

Result<std::vector<ConfigLine>> parse_config(std::string_view text, std::string_view file_name) {
  const std::string decoded = as_utf8(text);
  std::vector<ConfigLine> lines;
  std::string_view rest = decoded;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    // Files that were joined have a mark in the middle too.
    if (rest.starts_with(kUtf8Mark)) rest.remove_prefix(kUtf8Mark.size());
    std::string line(trim(take_line(rest)));
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    std::string place = fmt::format("{}:{}", file_name, number);
    for (; line.ends_with('\\') && !line.ends_with("\\\\") && line.find(" #") == std::string::npos; ++number) {
      line.pop_back();
      line += trim(take_line(rest));
    }
    SW_ASSIGN(ConfigLine parsed, parse_line(line, std::move(place)));
    lines.push_back(std::move(parsed));
  }
  return lines;
}

}  // namespace sw
