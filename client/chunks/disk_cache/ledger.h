#pragma once

#include <array>
#include <cstdint>

#include "client/chunks/disk_cache/chunk_name.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw::disk_cache {

// How much each shard holds, kept in a file for all who share the cache. Whoever has a Ledger is the only one, in any
// process, who may add or remove a chunk.
//
// Save a charge before making the file, and a refund after removing it: then a process that dies leaves too high a
// count, which the next look at that shard corrects. A host that dies may leave any count, so each boot counts anew.
class Ledger {
 public:
  // Locks `directory`. kBusy if another process keeps it for seconds. A missing or damaged file has no shard counted.
  static Result<Ledger> open(UniqueFd directory);

  int directory() const { return directory_.get(); }

  // Shards are counted in order, and total() means nothing until all are.
  std::size_t shards_counted() const;
  std::uint64_t total() const;

  void set(std::size_t shard, std::uint64_t bytes);
  void charge(std::size_t shard, std::uint64_t bytes);
  void refund(std::size_t shard, std::uint64_t bytes);
  Status save();

 private:
  // As on disk, little-endian.
  struct Page {
    std::uint32_t crc = 0;  // of all that follows
    std::uint32_t shards_counted = 0;
    std::array<char, 40> boot_id{};
    std::array<std::uint64_t, kShards> bytes{};

    std::uint32_t checksum() const;
  };

  explicit Ledger(UniqueFd directory) : directory_(std::move(directory)) {}

  UniqueFd directory_;
  Page page_;
};

}  // namespace sw::disk_cache
