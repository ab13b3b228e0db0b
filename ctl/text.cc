#include "ctl/text.h"

#include <algorithm>
#include <numeric>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/telemetry/io_counters.h"

namespace sw::ctl {
namespace {

std::string three_digits(double value, std::string_view unit) {
  return fmt::format("{:.{}f}{}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0, unit);
}

// Terminals also obey U+0080 to U+009F.
std::string harmless(std::string_view text) {
  std::string out = log::printable(text);
  for (std::size_t at = 0; (at = out.find('\xc2', at)) != std::string::npos && at + 1 < out.size(); ++at) {
    const auto next = static_cast<unsigned char>(out[at + 1]);
    if (next >= 0x80 && next < 0xa0) out.replace(at, 2, fmt::format("\\u{:04x}", next));
  }
  return out;
}

std::size_t width_of(const std::string& cell) {
  return std::ranges::count_if(cell, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

std::string as_size(double bytes) {
  return format_size(static_cast<std::uint64_t>(bytes));
}

std::string as_time(double nanoseconds) {
  constexpr double kMinute = 60e9;
  if (nanoseconds == 0) return "0";
  if (nanoseconds < 1e6) return three_digits(nanoseconds / 1e3, " us");
  if (nanoseconds < 1e9) return three_digits(nanoseconds / 1e6, " ms");
  if (nanoseconds < 2 * kMinute) return three_digits(nanoseconds / 1e9, " s");
  if (nanoseconds < 120 * kMinute) return three_digits(nanoseconds / kMinute, " min");
  return three_digits(nanoseconds / kMinute / 60, " h");
}

std::string as_count(double count) {
  return fmt::format("{:.0f}", count);
}

std::string as_share(double part, double whole) {
  if (whole == 0) return "-";
  if (part == 0 || part >= whole) return part == 0 ? "0%" : "100%";
  return fmt::format("{:.1f}%", std::clamp(100 * part / whole, 0.1, 99.9));
}

double percentile(std::span<const std::uint64_t> histogram, double fraction) {
  const auto& bounds = telemetry::kLatencyBoundsInMicroseconds;
  double left = fraction * std::accumulate(histogram.begin(), histogram.end(), 0.0);
  if (left == 0) return 0;
  double low = 0;
  for (std::size_t at = 0; at < std::min(histogram.size(), bounds.size()); ++at) {
    const auto count = static_cast<double>(histogram[at]);
    const double high = 1e3 * static_cast<double>(bounds.at(at));
    if (left <= count) return low + (high - low) * left / count;
    left -= count;
    low = high;
  }
  return low;
}

std::string line(std::string_view text) {
  return harmless(text) + '\n';
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = harmless(cell);
  cells.resize(alignment_.size());
  rows_.push_back(std::move(cells));
}

std::string Table::str(std::string_view indent) const {
  std::vector<std::size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (std::size_t at = 0; at < row.size(); ++at) widths[at] = std::max(widths[at], width_of(row[at]));
  }
  std::string out;
  for (const auto& row : rows_) {
    std::string text(indent);
    for (std::size_t at = 0; at < row.size(); ++at) {
      const std::string padding(widths[at] - width_of(row[at]), ' ');
      text += (alignment_[at] == 'r' ? padding + row[at] : row[at] + padding) + "  ";
    }
    out += text.substr(0, text.find_last_not_of(' ') + 1) + '\n';
  }
  return out;
}

}  // namespace sw::ctl
