#include "common/seaweed/name_encoding.h"

#include <boost/locale/utf.hpp>
#include <iterator>
#include <optional>

namespace sw {
namespace {

using Utf8 = boost::locale::utf::utf_traits<char>;

constexpr std::string_view kEncodedMark = "\uFDD0";

// The bytes that its characters stand for, if it has the form of an encoding.
std::optional<std::string> bytes_behind(std::string_view text) {
  if (!text.starts_with(kEncodedMark)) return std::nullopt;
  std::string bytes;
  for (const auto* at = text.begin() + kEncodedMark.size(); at != text.end();) {
    const boost::locale::utf::code_point point = Utf8::decode(at, text.end());
    if (point > UINT8_MAX) return std::nullopt;
    bytes += static_cast<char>(point);
  }
  return bytes;
}

bool needs_encoding(std::string_view name) {
  if (!is_utf8(name)) return true;
  const auto inner = bytes_behind(name);
  return inner && needs_encoding(*inner);
}

std::string encode_part(std::string_view name) {
  if (!needs_encoding(name)) return std::string(name);
  std::string stored(kEncodedMark);
  for (const char byte : name) Utf8::encode(static_cast<unsigned char>(byte), std::back_inserter(stored));
  return stored;
}

std::string decode_part(std::string_view stored) {
  const auto bytes = bytes_behind(stored);
  return bytes && needs_encoding(*bytes) ? *bytes : std::string(stored);
}

std::string map_parts(std::string_view path, std::string (*change)(std::string_view)) {
  std::string changed;
  for (std::size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    changed += change(path.substr(0, slash)) + '/';
    path.remove_prefix(slash + 1);
  }
  return changed + change(path);
}

}  // namespace

bool is_utf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  for (auto at = text.begin(); at != text.end();) {
    const utf::code_point point = Utf8::decode(at, text.end());
    if (point == utf::illegal || point == utf::incomplete) return false;
  }
  return true;
}

std::string encode_name(std::string_view bytes) {
  return map_parts(bytes, encode_part);
}

std::string decode_name(std::string_view stored) {
  return map_parts(stored, decode_part);
}

}  // namespace sw
