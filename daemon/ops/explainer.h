#pragma once

#include <map>
#include <set>

#include "common/ops/control_socket.h"
#include "daemon/data/file_reader.h"
#include "daemon/vfs/vfs.h"

namespace sw {

// What `sw-rdma-ctl explain` asks: where a file's bytes are, and how they would travel. It finds out by READing a byte.
// For one thread, whose interrupt it heeds.
class Explainer {
 public:
  // A file's further chunks are totalled, but not listed.
  static constexpr std::size_t kMostChunksListed = 10'000;

  // The references must outlive it.
  Explainer(const Vfs::Dependencies& cluster, VolumeDirectory& volumes, BufferPool& read_pool,
            const ops::Progress& progress)
      : cluster_(cluster), volumes_(volumes), pool_(read_pool), progress_(progress) {}

  // A folder needs `recursive`, with which one chunk that comes by RDMA stands for all plain ones of its volume.
  Result<ops::Json> explain(const FilerPath& path, bool recursive);

 private:
  Status add_tree(const FilerPath& top);
  Status add_file(const Content& content, ops::Json* listed);
  std::string verdict_on(const Chunk& chunk, bool by_volume);
  Status show_life();

  const Vfs::Dependencies cluster_;
  VolumeDirectory& volumes_;
  BufferPool& pool_;
  const ops::Progress& progress_;

  std::set<VolumeId> eligible_volumes_;
  std::uint64_t files_ = 0;
  std::uint64_t chunks_ = 0;
  std::uint64_t eligible_bytes_ = 0;
  std::map<std::string, std::uint64_t> other_bytes_;  // by reason
  Instant next_sign_of_life_;
};

}  // namespace sw
