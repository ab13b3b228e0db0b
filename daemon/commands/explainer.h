#pragma once

#include <map>
#include <set>

#include "client/chunks/disk_cache/disk_cache.h"
#include "daemon/commands/file_walk.h"

namespace sw {

// What `sw-rdma-ctl explain` asks: where a file's bytes are, and how they would travel. It finds out by READing a byte.
// For one thread, whose interrupt it heeds.
class Explainer {
 public:
  // A file's further chunks are totalled, but not listed.
  static constexpr std::size_t kMaxChunksListed = 10'000;

  // The references must outlive it.
  Explainer(Client& client, const telemetry::Progress& progress) : client_(client), walk_(client, progress) {}

  // A directory needs `recursive`, with which one chunk that comes by RDMA stands for all plain ones of its volume.
  Result<telemetry::Json> explain(const FilerPath& path, bool recursive);

 private:
  Status add_file(const Content& content, telemetry::Json* listed);
  std::string verdict_on(const Chunk& chunk, bool by_volume);

  Client& client_;
  FileWalk walk_;

  std::set<VolumeId> eligible_volumes_;
  std::uint64_t chunks_ = 0;
  std::uint64_t eligible_bytes_ = 0;
  std::uint64_t cached_bytes_ = 0;
  std::uint64_t optimizable_bytes_ = 0;
  std::map<std::string, std::uint64_t> other_bytes_;  // by reason
};

}  // namespace sw
