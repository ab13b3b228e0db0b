#pragma once

#include <array>

#include "client/file/chunk_cache.h"
#include "common/base/mutex.h"
#include "daemon/vfs/node_table.h"

namespace sw {

// Read-ahead across small files. When those of a listed directory are opened in its order, as by tar and rsync, the
// next ones are fetched before they are asked for. Safe from any thread.
class FileAhead {
 public:
  static constexpr std::uint64_t kSmallFile = kMiB;

  FileAhead(NodeTable& nodes, ChunkCache& cache) : nodes_(nodes), cache_(cache) {}

  // A small file has been opened for its first reading. Does not wait.
  void on_open(const Node& node);

 private:
  struct Cursor {
    Name opened;
    Name fetched;  // as far as this
    std::size_t streak = 0;
    std::size_t lead = 0;  // files between the two
    std::uint64_t last_used = 0;
  };

  Cursor& cursor_for(const Name& name, const Node& node) SW_REQUIRES(mutex_);
  std::vector<Chunk> advance(Cursor& cursor) SW_REQUIRES(mutex_);

  NodeTable& nodes_;
  ChunkCache& cache_;

  Mutex mutex_;
  std::array<Cursor, 16> cursors_ SW_GUARDED_BY(mutex_);
  std::uint64_t tick_ SW_GUARDED_BY(mutex_) = 0;
};

}  // namespace sw
