#include "common/base/config_file.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr std::size_t kMaxExcerptLength = 60;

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

bool is_key_letter(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
}

bool is_continued(std::string_view line) {
  const bool has_comment = line.find(" #") != line.npos || line.find("\t#") != line.npos;
  return line.ends_with('\\') && !line.ends_with("\\\\") && !has_comment;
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

// Nothing for `export KEY`, which sets nothing.
std::optional<ConfigLine> parse_line(std::string_view line, const std::string& place) {
  constexpr std::string_view kExport = "export";
  const bool exported = line.starts_with(kExport) && line.size() > kExport.size() && is_blank(line[kExport.size()]);
  std::string_view rest = exported ? trim(line.substr(kExport.size())) : line;
  const std::string key(rest.begin(), std::ranges::find_if_not(rest, is_key_letter));
  rest = trim(rest.substr(key.size()));
  if (exported && rest.empty()) return std::nullopt;
  if (key.empty() || !rest.starts_with('=') || line.find('\0') != std::string_view::npos) {
    return ConfigLine{key,
                      fail(Errc::kInvalid, "{}: '{}' is not a setting; write KEY=value, or start a comment with #",
                           place, line.substr(0, kMaxExcerptLength)),
                      place};
  }
  if (auto value = parse_value(rest.substr(1))) return ConfigLine{key, *std::move(value), place};
  return ConfigLine{
      key, fail(Errc::kInvalid, "{}: {} has a quote that is not closed; close it on the same line", place, key), place};
}

}  // namespace

std::vector<ConfigLine> parse_config(std::string_view text, std::string_view file_name) {
  std::vector<ConfigLine> lines;
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    // Files that were joined have a mark in the middle too.
    if (rest.starts_with(kUtf8Mark)) rest.remove_prefix(kUtf8Mark.size());
    std::string line(trim(take_line(rest)));
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    const std::string place = fmt::format("{}:{}", file_name, number);
    for (; is_continued(line); ++number) {
      line.pop_back();
      line += trim(take_line(rest));
    }
    if (auto parsed = parse_line(line, place)) lines.push_back(*std::move(parsed));
  }
  return lines;
}

}  // namespace sw
