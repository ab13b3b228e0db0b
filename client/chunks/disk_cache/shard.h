#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "client/chunks/disk_cache/chunk_name.h"
#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

struct stat;

namespace sw::disk_cache {

struct StoredChunk {
  ChunkName name;
  std::uint64_t size = 0;  // of its file
  WallTime used;           // the file's modification time

  static StoredChunk of(const ChunkName& name, const struct stat& status);
};

// One of the directories that the chunks' files are spread over. It sees only regular files with a ChunkName that
// belongs here, and follows no symbolic link, so nothing else can be removed through it.
class Shard {
 public:
  static std::string directory_name(std::size_t number);

  // One that is missing, or is not a directory, looks empty.
  static Result<Shard> open(int cache_directory, std::size_t number);
  static Result<Shard> make(int cache_directory, std::size_t number);

  std::optional<StoredChunk> find(const ChunkName& name) const;
  Status for_each(const std::function<void(const StoredChunk&)>& visit) const;
  Status remove(const StoredChunk& chunk) const;

  // A file of zeros, locked so that readers leave it alone until the result is closed.
  Result<UniqueFd> create(const ChunkName& name, std::uint64_t size) const;

 private:
  Shard(UniqueFd directory, std::size_t number) : directory_(std::move(directory)), number_(number) {}

  UniqueFd directory_;
  std::size_t number_;
};

}  // namespace sw::disk_cache
