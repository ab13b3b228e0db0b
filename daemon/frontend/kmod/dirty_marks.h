#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "common/base/mutex.h"
#include "common/base/result.h"
#include "daemon/vfs/node_ref.h"

namespace sw::kmod {

// The module's mounts outlive the daemon, and a successor would answer a flush of writes that it never saw with
// success. So a file with uncommitted writes has a mark in a directory, and the marks that a successor finds are
// losses. Nothing is synced: whatever takes the host down takes the writers too. Safe from any thread.
//
// A mark is STATE_DIR/unflushed.v1/INODE, with the file's inode number in decimal, and holds the path that was written.
class DirtyMarks {
 public:
  static Result<std::unique_ptr<DirtyMarks>> open(const std::filesystem::path& state_dir);

  // Once this is the host's only daemon. With `writers_gone`, the marks are only logged.
  Status inherit(bool writers_gone);

  Status mark(const NodeRef& node, std::string_view path) const;
  void unmark(const NodeRef& node) const;

  // kIo if a predecessor has lost writes to this file, or to whatever had this path.
  Status check(const NodeRef& node, std::string_view path);

  // Ends such a loss if check() has reported it.
  void closed(const NodeRef& node, std::string_view path);

  // Ends it in any case: the lost bytes would be gone anyway.
  void discard(const NodeRef* node, std::string_view path);

 private:
  struct Loss {
    std::string path;
    bool reported = false;
  };

  explicit DirtyMarks(std::filesystem::path directory) : directory_(std::move(directory)) {}
  void remove(std::uint64_t inode) const;
  void end_losses(const NodeRef* node, std::string_view path, bool only_reported);

  const std::filesystem::path directory_;

  Mutex mutex_;
  std::map<std::uint64_t, Loss> losses_ SW_GUARDED_BY(mutex_);  // by inode number
};

}  // namespace sw::kmod
