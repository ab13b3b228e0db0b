#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sw {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline Bytes as_bytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}
inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::size_t total_size(std::span<const Bytes> pieces) {
  std::size_t sum = 0;
  for (const Bytes piece : pieces) sum += piece.size();
  return sum;
}

// Copies the pieces to `out`, one after another.
inline void gather(std::span<const Bytes> pieces, MutableBytes out) {
  auto at = out.begin();
  for (const Bytes piece : pieces) at = std::copy(piece.begin(), piece.end(), at);
}

// The half-open range [offset, offset + length). Whoever makes one from outside input checks that end() can't wrap.
struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;

  // Empty if end <= begin.
  static ByteRange between(std::uint64_t begin, std::uint64_t end) { return {begin, end > begin ? end - begin : 0}; }

  std::uint64_t end() const { return offset + length; }
  bool empty() const { return length == 0; }
  bool contains(ByteRange other) const { return offset <= other.offset && other.end() <= end(); }
  ByteRange intersect(ByteRange other) const {
    return between(std::max(offset, other.offset), std::min(end(), other.end()));
  }
  // The shortest range that contains both. An empty one counts for nothing.
  ByteRange span_with(ByteRange other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return between(std::min(offset, other.offset), std::max(end(), other.end()));
  }
  bool overlaps(ByteRange other) const { return !intersect(other).empty(); }
  bool operator==(const ByteRange&) const = default;
};

}  // namespace sw
