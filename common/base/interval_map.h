#pragma once

#include <cstdint>
#include <iterator>
#include <map>

#include "common/base/bytes.h"

namespace sw {

// Says which source supplies each byte of a file, where later assignments cover earlier ones. Not synchronised.
template <typename Source>
class IntervalMap {
 public:
  struct Piece {
    ByteRange range;
    Source source;
    std::uint64_t skip = 0;  // where in the source the piece starts
  };

  bool empty() const { return pieces_.empty(); }
  std::uint64_t end() const { return empty() ? 0 : pieces_.rbegin()->second.range.end(); }

  // `range` now comes from `source`, starting at the source's first byte.
  void assign(ByteRange range, Source source) {
    if (range.empty()) return;
    erase(range);
    pieces_.emplace(range.offset, Piece{range, std::move(source)});
  }

  void erase(ByteRange range) {
    if (range.empty()) return;
    split_at(range.offset);
    split_at(range.end());
    pieces_.erase(pieces_.lower_bound(range.offset), pieces_.lower_bound(range.end()));
  }

  // Calls `visit` with each piece inside `range`, clipped to it and in order, until it returns false.
  template <typename Visit>
  void for_each(ByteRange range, Visit visit) const {
    auto at = pieces_.upper_bound(range.offset);
    if (at != pieces_.begin()) --at;
    for (; at != pieces_.end() && at->first < range.end(); ++at) {
      const Piece& piece = at->second;
      const ByteRange part = piece.range.intersect(range);
      if (part.empty()) continue;
      if (!visit(Piece{part, piece.source, piece.skip + (part.offset - piece.range.offset)})) return;
    }
  }

 private:
  void split_at(std::uint64_t offset) {
    const auto next = pieces_.lower_bound(offset);
    if (next == pieces_.begin()) return;
    Piece& head = std::prev(next)->second;
    if (head.range.end() <= offset) return;
    const std::uint64_t kept = offset - head.range.offset;
    pieces_.emplace_hint(next, offset, Piece{{offset, head.range.length - kept}, head.source, head.skip + kept});
    head.range.length = kept;
  }

  std::map<std::uint64_t, Piece> pieces_;
};

}  // namespace sw
