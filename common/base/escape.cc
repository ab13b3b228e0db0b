#include "common/base/escape.h"

#include <fmt/format.h>

#include <cctype>

#include "common/base/parse.h"

namespace sw {
namespace {

template <typename Spell>
std::string escape_with(std::string_view text, std::string_view plain, Spell spell) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool kept = std::isalnum(byte) != 0 || plain.find(c) != std::string_view::npos;
    escaped += kept ? std::string(1, c) : spell(byte);
  }
  return escaped;
}

}  // namespace

std::string percent_encode(std::string_view text, std::string_view plain) {
  return escape_with(text, plain, [](unsigned char byte) { return fmt::format("%{:02X}", byte); });
}

std::string hex_escape(std::string_view text, std::string_view plain) {
  return escape_with(text, plain, [](unsigned char byte) { return fmt::format("\\x{:02x}", byte); });
}

std::string hex_unescape(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto byte = text.starts_with("\\x") && text.size() >= 4 ? parse_digits(text.substr(2, 2), 16) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text.front();
    text.remove_prefix(byte ? 4 : 1);
  }
  return plain;
}

}  // namespace sw
