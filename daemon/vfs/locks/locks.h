#pragma once

#include "common/base/mutex.h"
#include "daemon/vfs/committer.h"
#include "daemon/vfs/locks/lock_store.h"
#include "daemon/vfs/locks/lock_waiters.h"
#include "daemon/vfs/tree.h"

namespace sw {

// flock and fcntl locks that hold across all mounts of a cluster. They order data too: what was written is committed
// before a lock is given up, and what is cached is checked before one is granted. Safe from any thread.
//
// Once the lease has run out, every call by an owner that held a lock on the file is kNoLocks until it closes the file.
// If that lock was exclusive, LockFences keeps this mount from changing the file's bytes until then.
class Locks {
 public:
  // For one file, from one mount.
  static constexpr std::size_t kMaxRanges = 4096;

  Locks(Tree& tree, Filer& filer, TransactionManager& transactions, Committer& committer, KernelCache& kernel,
        const VfsOptions& options, const Clock& clock, ContentEditor::Tools data, LockFences& lock_fences,
        const handover::RestoredState& restored_state);

  // Takes, changes or (with kNone) gives up a lock on an open file. It waits for the filer, but never for a holder:
  // that is kWouldBlock. If the writes before an unlock are lost, it unlocks and returns their error.
  Status try_set(NodeId id, const FileLock& wanted);

  // The same, but it returns at once and waits for holders in the background. See LockWaiters::add.
  void set_when_free(NodeId id, const FileLock& wanted, const std::stop_token& cancel, LockWaiters::Done done);

  // Another owner's lock that is in the way.
  Result<std::optional<FileLock>> obstacle_to(NodeId id, const FileLock& wanted);

  // Whether the owner of `lock` holds anything on the file, or did until its lease ran out.
  bool has_any(NodeId id, const FileLock& lock);

  // These two ignore interrupts, and call the filer only if they end a lock.

  // A process has closed a descriptor, which ends its fcntl locks on the file.
  void descriptor_closed(NodeId id, HandleId handle, LockOwner process);

  // The handle's last descriptor has gone, which ends its flock and open-file-description locks.
  void handle_closed(NodeId id, HandleId handle);

  // For the end of the mount: the first while the frontend can still answer, the second once all is committed.
  void stop_waiting() { waiters_.stop(); }
  void release_all() { leases_.give_up(); }

 private:
  struct File;
  class FileGuard;

  void restore(const handover::SavedState& saved);
  Status set(Node& node, const FileLock& wanted);
  Status set(Node& node, File& file, const FileLock& wanted);
  Status gain(Node& node, File& file, const FileLock& wanted, std::span<const FileLock> share);
  void drop(Node& node, const std::function<bool(const FileLock&)>& matches);
  Status revalidate(Node& node);
  Status find_file(Node& node);
  void publish(File& file);
  void publish_overdue();
  void keep_store();
  Result<std::vector<FileLock>> held_elsewhere(NodeId id);
  std::shared_ptr<File> find(std::uint64_t inode);

  Tree& tree_;
  Filer& filer_;
  TransactionManager& transactions_;
  Committer& committer_;
  KernelCache& kernel_;
  const VfsOptions& options_;
  const Clock& clock_;
  const ContentEditor::Tools data_;
  LockFences& lock_fences_;
  handover::StateStore* const state_;
  Leases leases_;
  LockStore store_;

  Mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<File>> files_ SW_GUARDED_BY(mutex_);  // by inode number

  LockWaiters waiters_;
  Periodic publisher_;
};

}  // namespace sw
