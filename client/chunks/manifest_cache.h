#pragma once

#include <memory>
#include <tuple>
#include <vector>

#include "client/meta/entry.h"
#include "common/base/lru_cache.h"
#include "common/base/mutex.h"

namespace sw {

// The members of manifests that were read lately. A manifest never changes, and most outlast many versions of their
// file, each of which would otherwise fetch them all again. Safe from any thread.
class ManifestCache {
 public:
  using Members = std::shared_ptr<const std::vector<Chunk>>;

  explicit ManifestCache(std::uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  // Null if it is not here.
  Members find(const Chunk& manifest) {
    const MutexLock lock(mutex_);
    const Members* const found = cache_.find(key_of(manifest));
    return found == nullptr ? nullptr : *found;
  }

  void insert(const Chunk& manifest, Members members) {
    std::uint64_t bytes = members->capacity() * sizeof(Chunk) + kBytesPerEntry;
    for (const Chunk& member : *members) bytes += member.etag.capacity() + member.cipher_key.size() + kBytesPerString;
    const MutexLock lock(mutex_);
    if (bytes <= capacity_bytes_) cache_.insert(key_of(manifest), std::move(members), bytes, capacity_bytes_);
  }

 private:
  using Key = std::tuple<FileId, std::uint64_t, std::uint64_t, std::uint64_t>;

  static constexpr std::uint64_t kBytesPerEntry = 256;
  static constexpr std::uint64_t kBytesPerString = 16;

  static Key key_of(const Chunk& manifest) {
    return {manifest.id, manifest.generation(), manifest.range.offset, manifest.range.length};
  }

  const std::uint64_t capacity_bytes_;
  Mutex mutex_;
  LruCache<Key, Members> cache_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw
