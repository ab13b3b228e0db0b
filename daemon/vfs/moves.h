#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "client/meta/transaction.h"
#include "common/base/mutex.h"
#include "common/base/thread_pool.h"
#include "daemon/handover/saved_state.h"

namespace sw {

// For a change whose answer was lost and that does not show, if the file has changed since. It may have been made and
// then undone, so it must not be made again.
inline Error outcome_unknown() {
  return {Errc::kIo, "the filer's answer was lost, and another client has changed the file since"};
}

// Renames in the filer, and sees each one through. The filer makes the new name, moves a directory's entries one by
// one, and then removes the old name. So a rename that breaks off can leave a directory's entries under both names, and
// two names on the same needles, of which removing either would destroy the other. Safe from any thread.
class Moves {
 public:
  struct Rename {
    FilerPath from;
    FilerPath to;
    Metadata moved;                    // has an inode number
    std::optional<Metadata> replaced;  // what `to` holds beforehand; nothing else is ever replaced
    bool half_done = false;            // that is a duplicate of `moved`, from an earlier attempt
    Timestamp began_at;                // set by Moves
  };

  // Goes on with the renames that an earlier daemon has left half done.
  Moves(Filer& filer, TransactionManager& transactions, Duration retry_time, const Clock& clock,
        const handover::RestoredState& restored_state);

  // Every link and rename stores this before or with the new name, so that half a rename can be told from two links.
  static void note_new_name(Metadata& file, const FilerPath& path);

  // Takes the locks that move() will need, so that what the caller reads next stays true. `check` sees each entry below
  // a directory.
  static Status lock(Transaction& transaction, const FilerPath& from, const FilerPath& to, const Metadata& moved,
                     const Transaction::EntryCheck& check = {});

  // The caller has checked `to` and its parent, under those locks. kStale if they were lost meanwhile and `to` has
  // changed, or outcome_unknown(). If the filer stays away past the retry time, this fails, and the work goes on in the
  // background.
  Status move(Transaction& transaction, const Rename& rename);

  // Call it before changing or removing what is at `path`, with no transaction open. It first finishes any such rename
  // that involves the path, and then says true, since what is there may have changed.
  Result<bool> finish_pending(const FilerPath& path);

 private:
  struct Unfinished;

  handover::Slot saved(const Rename& rename);
  Status move_directly(Transaction& transaction, Rename rename);
  void finish_later(const Rename& rename, handover::Slot slot, Transaction transaction);
  Status resume(Unfinished& unfinished);
  Status finish(Transaction& transaction, const Rename& rename, bool only_if_begun);
  Status check_target(const Rename& rename, const std::optional<Entry>& target);
  Status merge_directory(Transaction& transaction, const FilerPath& from, const FilerPath& to, Timestamp began_at);

  Filer& filer_;
  TransactionManager& transactions_;
  const Duration retry_time_;
  const Clock& clock_;
  handover::StateStore* const store_;
  std::atomic<std::uint64_t> last_number_;

  Mutex mutex_;
  std::vector<std::shared_ptr<Unfinished>> unfinished_ SW_GUARDED_BY(mutex_);
  std::atomic<bool> any_unfinished_ = false;

  ThreadPool finishers_;
};

}  // namespace sw
