#include "client/file/page_merge.h"

#include <algorithm>

namespace sw {

std::vector<MergeBlock> merge_blocks(const Bases& bases, std::uint64_t largest) {
  std::vector<MergeBlock> blocks;
  bases.for_each({0, bases.end()}, [&](const Bases::Piece& piece) {
    for (ByteRange left = piece.range; !left.empty();) {
      const ByteRange part = left.intersect({left.offset / largest * largest, largest});
      const bool joins = !blocks.empty() && blocks.back().base == piece.source.get() &&
                         blocks.back().range.end() == part.offset && part.offset % largest != 0;
      if (joins) {
        blocks.back().range.length += part.length;
      } else {
        blocks.push_back({part, piece.source.get()});
      }
      left = ByteRange::between(part.end(), left.end());
    }
    return true;
  });
  return blocks;
}

bool same_sources(const ChunkMap& one, const ChunkMap& other, ByteRange range) {
  return std::ranges::equal(one.extents(range), other.extents(range), [](const auto& a, const auto& b) {
    return a.range == b.range && a.in_chunk() == b.in_chunk() && a.chunk->id == b.chunk->id &&
           a.chunk->etag == b.chunk->etag;
  });
}

ByteRange merge_into(std::string& ours, std::string_view base, std::string_view theirs) {
  ByteRange changed;
  for (std::size_t at = 0; at < ours.size(); ++at) {
    if (ours[at] != base[at] || ours[at] == theirs[at]) continue;
    ours[at] = theirs[at];
    changed = ByteRange::between(changed.empty() ? at : changed.offset, at + 1);
  }
  return changed;
}

}  // namespace sw
