#pragma once

#include <map>
#include <mutex>
#include <set>

#include "common/base/mutex.h"
#include "common/base/periodic.h"
#include "daemon/vfs/moves.h"
#include "daemon/vfs/tree.h"

namespace sw {

// SeaweedFS frees a file's data a second after its name goes. So a file that is removed while it is open here is
// renamed to ".sw-rdma-open.v1.MOUNT.N" instead, in its bucket or the mount's root, until its last close.
//
// While it has such files, a mount keeps a lease in the filer's key-value store. Every mount removes the hidden files
// of mounts whose lease has run out. Safe from any thread.
class HiddenFiles {
 public:
  HiddenFiles(Tree& tree, Filer& filer, TransactionManager& transactions, Moves& moves, const VfsOptions& options,
              const Clock& clock, const handover::RestoredState& restored_state);

  // These need node.write_mutex(), and the caller owns the path. kWouldBlock if the name no longer leads to `file`.
  Result<FilerPath> hide(Transaction& transaction, Node& node, const Name& name, const FilerPath& path,
                         const Metadata& file);

  // If another file has taken the name meanwhile, this one stays removed.
  Status restore(Transaction& transaction, Node& node, const FilerPath& path, const Metadata& file);

  // A hidden name for a new file that belongs at `path`, which the sweep leaves alone until cancel() or adopt(). The
  // second is for the node that has been made under it, and takes `name` from that.
  Result<FilerPath> reserve(const FilerPath& path);
  void cancel(const FilerPath& reserved);
  void adopt(Node& node, const Name& name, const FilerPath& reserved);

  // For a hidden file that has been renamed, or may have been.
  void disown(Node& node);

  // Takes the lock that hide() will need, so that what the caller reads next stays true.
  Status lock(Transaction& transaction, const FilerPath& path) const;

  bool holds(const Node& node) const;

  // Removes the node's hidden name, if it has one and is no longer open. Needs node.write_mutex().
  void release(Node& node);
  void release(Transaction& transaction, Node& node);

  // For the end of the mount.
  void release_all();

  // A listing has shown hidden names in this directory.
  void notice(const FilerPath& directory);

 private:
  struct Hidden {
    FilerPath path;
    handover::Slot slot;
  };
  using Table = std::map<NodeId, Hidden>;

  Hidden saved(NodeId node, FilerPath path) const;
  Table inherit(const handover::SavedState& state) const;
  Status renew_lease();
  void maintain();
  Status sweep(const FilerPath& directory);
  Result<bool> owner_is_alive(std::string_view name);
  Status clear_away(const FilerPath& path);
  Status remove(Transaction& transaction, const FilerPath& path, const Metadata& file);
  FilerPath directory_for(const FilerPath& path) const;
  FilerPath next_path(const FilerPath& path) SW_REQUIRES(mutex_);
  void mark_hidden(Node& node, const Name& name, const FilerPath& hidden);
  void queue_buckets();

  Tree& tree_;
  Filer& filer_;
  TransactionManager& transactions_;
  Moves& moves_;
  const VfsOptions& options_;
  const Clock& clock_;
  handover::StateStore* const store_;
  const std::string mount_id_;
  const handover::Slot saved_id_;

  std::timed_mutex lease_mutex_;  // held across calls to the filer
  Instant renew_at_;
  bool leased_ = false;

  mutable Mutex mutex_;
  Table hidden_ SW_GUARDED_BY(mutex_);
  std::set<std::string, std::less<>> reserved_names_ SW_GUARDED_BY(mutex_);
  std::set<FilerPath> to_sweep_ SW_GUARDED_BY(mutex_);
  std::uint64_t last_number_ SW_GUARDED_BY(mutex_);

  // Only the timer's.
  Instant next_round_;
  std::string last_bucket_;

  Periodic timer_;
};

}  // namespace sw
