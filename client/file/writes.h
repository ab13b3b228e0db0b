#pragma once

#include <memory>
#include <vector>

#include "client/meta/entry.h"
#include "common/base/interval_map.h"

namespace sw {

// The kernel writes back a mapped page whole, whichever of its bytes the program has changed. A byte's base is the
// version of the file from which the kernel had it, and it counts as written only if it differs from that.
using Bases = IntervalMap<std::shared_ptr<const Content>>;

// What has been written to a file, and stored, but not yet committed.
struct Writes {
  std::vector<Chunk> chunks;  // without stamps; later ones cover earlier ones
  Bases bases;                // a byte that has none was written for certain

  bool empty() const { return chunks.empty(); }

  // A file of these bytes alone, for reading them back.
  Content as_content() const {
    Content content{.chunks = chunks};
    std::int64_t stamp = Chunk::kAnchorStamp;
    for (Chunk& chunk : content.chunks) chunk.stamp = ++stamp;
    return content;
  }
};

}  // namespace sw
