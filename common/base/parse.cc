#include "common/base/parse.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace sw {
namespace {

struct Quantity {
  double amount = 0;
  std::string unit;
};

std::optional<Quantity> parse_quantity(std::string_view text) {
  text = trim(text);
  Quantity quantity;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, quantity.amount, std::chars_format::fixed);
  if (error != std::errc() || !std::isfinite(quantity.amount) || quantity.amount < 0) return std::nullopt;
  quantity.unit = lowercase(trim({rest, end}));
  return quantity;
}

std::optional<double> bytes_per(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const auto power = std::string_view("kmgt").find(unit.front());
  const auto rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib")) return {};
  return std::pow(1024.0, static_cast<double>(power + 1));
}

std::optional<double> seconds_per(std::string_view unit) {
  if (unit == "us") return 1e-6;
  if (unit == "ms") return 1e-3;
  if (unit.empty() || unit == "s" || unit == "sec") return 1;
  if (unit == "m" || unit == "min") return 60;
  if (unit == "h") return 3600;
  if (unit == "d") return 86400;
  return std::nullopt;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const auto end = std::min(text.find(separator), text.size());
    if (const auto piece = trim(text.substr(0, end)); !piece.empty()) pieces.emplace_back(piece);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::optional<std::uint64_t> parse_digits(std::string_view text, int base) {
  std::uint64_t value = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value, base);
  if (error != std::errc() || rest != end) return std::nullopt;
  return value;
}

Result<std::uint64_t> parse_number(std::string_view text, std::uint64_t min, std::uint64_t max) {
  const std::string digits = lowercase(trim(text));
  const auto value = digits.starts_with("0x") ? parse_digits(digits.substr(2), 16) : parse_digits(digits);
  if (!value || *value < min || *value > max) {
    return fail(Errc::kInvalid, "'{}' is not a whole number from {} to {}", text, min, max);
  }
  return *value;
}

Result<bool> parse_bool(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return fail(Errc::kInvalid, "'{}' is neither true nor false", text);
}

Result<std::uint64_t> parse_size(std::string_view text, std::uint64_t min, std::uint64_t max) {
  const auto quantity = parse_quantity(text);
  const auto unit = quantity ? bytes_per(quantity->unit) : std::nullopt;
  if (!unit) return fail(Errc::kInvalid, "'{}' is not a size; write it like 512MiB or 4G", text);
  const double bytes = quantity->amount * *unit;
  if (bytes < static_cast<double>(min) || bytes > static_cast<double>(max) || bytes >= 0x1p63) {
    return fail(Errc::kInvalid, "'{}' is out of range; give {} to {}", text, format_size(min), format_size(max));
  }
  return static_cast<std::uint64_t>(bytes);
}

Result<Duration> parse_duration(std::string_view text, Duration min, Duration max) {
  const auto quantity = parse_quantity(text);
  const auto unit = quantity ? seconds_per(quantity->unit) : std::nullopt;
  if (!unit) return fail(Errc::kInvalid, "'{}' is not a duration; write it like 500ms, 2s or 5m", text);
  const std::chrono::duration<double> duration(quantity->amount * *unit);
  if (duration < min || duration > max) {
    return fail(Errc::kInvalid, "'{}' is out of range; give {} to {}", text, format_duration(min),
                format_duration(max));
  }
  return std::chrono::round<Duration>(duration);
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.4g} {}", amount, kUnits.at(unit));
}

std::string format_duration(Duration duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  if (seconds >= 1e5) return fmt::format("{:.0f} s", seconds);  // an exponent could not be typed back
  return seconds < 1 ? fmt::format("{:.4g} ms", seconds * 1000) : fmt::format("{:.6g} s", seconds);
}

}  // namespace sw
