// The parts of a three-way merge of mapped pages that need no transfer.
#pragma once

#include <string>
#include <string_view>

#include "client/file/chunk_map.h"
#include "client/file/writes.h"

namespace sw {

// Bytes that have one base, and are merged together.
struct MergeBlock {
  ByteRange range;
  const Content* base = nullptr;  // lives as long as the Bases
};

// All that has a base, in order. Neighbours are joined, but no block crosses a multiple of `largest`.
std::vector<MergeBlock> merge_blocks(const Bases& bases, std::uint64_t largest);

// Whether both take every byte of the range from the same place in the same needle, or from a hole.
bool same_sources(const ChunkMap& one, const ChunkMap& other, ByteRange range);

// Gives `ours` their bytes wherever it has not departed from the base. All three are equally long. Returns the shortest
// range that holds all that this has changed.
ByteRange merge_into(std::string& ours, std::string_view base, std::string_view theirs);

}  // namespace sw
