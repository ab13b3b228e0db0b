// Figures and tables for people. Whatever a daemon or a file name says stays text: no control character is passed on.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace sw::ctl {

std::string as_size(double bytes);
std::string as_time(double nanoseconds);
std::string as_count(double count);

// It says 100% or 0% only if that is exact, and "-" of nothing.
std::string as_share(double part, double whole);

// Of a histogram with the buckets of kLatencyBoundsInMicroseconds, in nanoseconds; 0 if it is empty.
double percentile(std::span<const std::uint64_t> histogram, double fraction);

// `text` with a line end.
std::string line(std::string_view text);

// Each column is as wide as its widest cell.
class Table {
 public:
  // A letter for each column: l or r, for the side that it keeps to.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}

  void add(std::vector<std::string> cells);
  std::size_t rows() const { return rows_.size(); }
  std::string str(std::string_view indent = "  ") const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace sw::ctl
