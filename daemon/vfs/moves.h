#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "common/base/thread_pool.h"
#include "daemon/filer/filer.h"

namespace sw {

// Renames in the filer, and sees each one through. The filer makes the new name, moves a folder's entries one by one,
// and then removes the old name. So a rename that breaks off can leave a folder's entries under both names, and two
// names on the same needles, of which removing either would destroy the other. Safe from any thread.
class Moves {
 public:
  // What the new name holds beforehand.
  enum class Target { kFree, kOccupied, kHalfRenamed };

  Moves(Filer& filer, Duration retry_time, const Clock& clock);

  // `entry` is what is at `from`, and has an inode number. The caller has checked `to` and its parent. If the filer
  // stays away past the retry time with the outcome unknown, this fails, and the work goes on in the background.
  Status move(const FilerPath& from, const FilerPath& to, const Entry& entry, Target target = Target::kFree);

  // Call it before changing or removing what is at `path`. It first finishes any such rename that involves the path,
  // and then says true, since what is there may have changed.
  Result<bool> settle(const FilerPath& path);

 private:
  struct Rename {
    FilerPath from;
    FilerPath to;
    Metadata moved;
    Target target = Target::kFree;
  };

  Result<bool> settle_once(const FilerPath& path);
  Status move_directly(const Rename& rename);
  Status finish(const Rename& rename, bool only_if_begun);
  Status merge_folder(const FilerPath& from, const FilerPath& to);
  Status drop_duplicate(const FilerPath& from, const Entry& source, const FilerPath& to, const Entry& target);
  Result<std::optional<Entry>> find(const FilerPath& path);

  Filer& filer_;
  const Duration retry_time_;
  const Clock& clock_;

  std::timed_mutex mutex_;  // held while one is being finished
  std::list<Rename> unfinished_;
  std::atomic<bool> any_unfinished_ = false;

  ThreadPool finishers_;
};

}  // namespace sw
