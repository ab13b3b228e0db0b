#pragma once

#include <array>
#include <cstdint>

#include "common/base/bytes.h"

namespace sw {

// Tells one file's sequential readers from its random ones, and how far ahead of each to fetch. Not synchronised.
class ReadAhead {
 public:
  static constexpr std::size_t kCursors = 16;
  static constexpr std::uint64_t kFirstWindow = 2 * kMiB;

  struct Advice {
    bool streaming = false;  // worth fetching whole needles for
    ByteRange ahead;         // what to start fetching now
    std::size_t cursor = 0;
  };

  explicit ReadAhead(std::uint64_t max_window) : max_window_(max_window) {}

  Advice on_read(ByteRange read);

  // The reader had to wait, so its window doubles.
  void on_stall(const Advice& advice);

  // Fetching got no further than `reached`; the rest is advised again. For want of memory, the window also halves.
  void on_shortfall(const Advice& advice, std::uint64_t reached, bool out_of_memory);

 private:
  struct Cursor {
    std::uint64_t next = 0;    // where the reader is expected
    std::uint64_t streak = 0;  // bytes read since it was first seen
    std::uint64_t reads = 0;
    std::uint64_t window = 0;   // 0 until it is streaming
    std::uint64_t advised = 0;  // the end of what has been advised
    std::uint64_t last_used = 0;

    bool continues_with(ByteRange read) const;
  };

  const std::uint64_t max_window_;
  std::array<Cursor, kCursors> cursors_{};
  std::uint64_t tick_ = 0;
};

}  // namespace sw
