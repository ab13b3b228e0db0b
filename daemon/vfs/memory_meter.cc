#include "daemon/vfs/memory_meter.h"

#include <algorithm>

namespace sw {
namespace {

constexpr std::uint64_t kAllocation = 24;
constexpr std::uint64_t kMapNode = 48;
constexpr std::uint64_t kReader = 2048;
constexpr std::uint64_t kMappedChunk = sizeof(Chunk) + 144;  // with its etag and its place in the map

// The filer folds this many chunks into a manifest.
constexpr std::uint64_t kChunksPerManifest = 10'000;

}  // namespace

std::uint64_t heap_bytes(const std::string& text) {
  return text.size() > std::string().capacity() ? text.size() + kAllocation : 0;
}

std::uint64_t heap_bytes(const Metadata& metadata) {
  std::uint64_t sum =
      heap_bytes(metadata.symlink_target) + heap_bytes(metadata.hard_link_id) + heap_bytes(metadata.md5);
  for (const auto& [name, value] : metadata.xattrs) {
    sum += kMapNode + 2 * sizeof(std::string) + heap_bytes(name) + heap_bytes(value);
  }
  return sum;
}

std::uint64_t heap_bytes(const Content& content) {
  std::uint64_t sum = kAllocation + heap_bytes(content.inline_bytes) + heap_bytes(content.damage);
  for (const Chunk& chunk : content.chunks) sum += sizeof chunk + heap_bytes(chunk.etag) + heap_bytes(chunk.cipher_key);
  return sum;
}

std::uint64_t heap_bytes(const Entry& entry) {
  return heap_bytes(entry.name) + heap_bytes(entry.metadata) + heap_bytes(entry.content);
}

std::uint64_t reader_bytes(const Content& content) {
  const auto manifests = static_cast<std::uint64_t>(std::ranges::count_if(content.chunks, &Chunk::manifest));
  return kReader + (content.chunks.size() + manifests * kChunksPerManifest) * kMappedChunk;
}

}  // namespace sw
