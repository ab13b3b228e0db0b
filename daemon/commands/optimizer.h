#pragma once

#include "daemon/commands/file_walk.h"

namespace sw {

// What `sw-rdma-ctl optimize` asks: stores anew the chunks that are gzipped or lack block sums. Each batch is a commit
// of its own, so a run that is cut off leaves whole files, and the next finds only what is left. For one thread, whose
// interrupt it heeds.
class Optimizer {
 public:
  // A longer chunk is left as it is, since it would have to be held whole.
  static constexpr std::uint64_t kMaxChunk = 64 * kMiB;

  // Whether that would change the chunk. It may ask the chunk's server.
  static Result<bool> would_help(Fetcher& fetcher, const Chunk& chunk, Fetcher::Retry retry);

  // The references must outlive it.
  Optimizer(Vfs& vfs, Client& client, const telemetry::Progress& progress, bool dry_run)
      : vfs_(vfs), client_(client), walk_(client, progress), dry_run_(dry_run) {}

  // A file that fails is named in the report, and the rest goes on.
  Result<telemetry::Json> optimize(const FilerPath& path);

 private:
  Status optimize_file(const FilerPath& path, const Entry& entry);
  Status rewrite(const FilerPath& path, const Entry& entry, std::span<const Chunk> batch);
  Status check_copies(const FilerPath& path, const Entry& entry, std::span<const Chunk> batch) const;

  Vfs& vfs_;
  Client& client_;
  FileWalk walk_;
  const bool dry_run_;

  std::uint64_t changed_files_ = 0;
  std::uint64_t chunks_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace sw
