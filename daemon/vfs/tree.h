#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "client/meta/transaction.h"
#include "common/base/sharded.h"
#include "daemon/vfs/freshness.h"
#include "daemon/vfs/node_table.h"
#include "daemon/vfs/path_locks.h"
#include "daemon/vfs/trimmer.h"
#include "daemon/vfs/walk_scope.h"

namespace sw {

// Finds nodes by name and keeps them in step with the filer. Within a WalkScope, whatever gives the path of a name
// or refreshes a node fails with kStale if the kernel may have come there by a wrong name. Safe from any thread.
class Tree {
 public:
  // `root` is the entry at the mounted path, with its inode number filled in. The filer stores none for "/", so there
  // it stands in for one.
  Tree(Filer& filer, TransactionManager& transactions, const VfsOptions& options, const Entry& root,
       KernelCache& kernel, const Clock& clock, const handover::RestoredState& restored_state);

  NodeTable& nodes() { return nodes_; }
  Freshness& freshness() { return freshness_; }
  const std::shared_ptr<MemoryMeter>& meter() const { return meter_; }

  // Call it after adding to the meter.
  void make_room() { trimmer_.look(); }

  // Always asks the filer. The node gains a reference, to be given back with forget().
  Result<Attributes> lookup(NodeId parent, std::string_view name);

  // Looks up each name of a path from the root. Only the last node keeps its reference.
  Result<NodeId> resolve(std::string_view relative_path);

  // As lookup, for an entry that the filer gave when asked at `asked_at`.
  Result<Attributes> adopt(NodeId parent, const Entry& entry, Instant asked_at);

  void forget(NodeId id, std::uint64_t count) { nodes_.forget(id, count); }

  // Whether what we know of the node can be used without asking the filer.
  bool trusts(Node& node);

  // For reading a file or a directory.
  bool must_check_at_open(Node& node);

  // These ask the filer only once the cached answer has expired.
  Result<Attributes> attributes(NodeId id);
  Result<std::shared_ptr<const Metadata>> metadata(NodeId id);

  // Asks the filer now, and passes its word on to the node. kStale if no known place leads to the node any more.
  // Returns the lock on the path where it was found.
  Result<PathLocks::Lock> refresh(Node& node);

  // The two halves of refresh, with room for a transaction's locks in between. The second waits for no lock, and so
  // does not follow the node: it is kStale if that is not at `path`.
  Result<PathLocks::Lock> lock_to_confirm(Node& node);
  Result<Entry> confirm(Node& node, const FilerPath& path);

  // As refresh, but if a commit of ours kept the node from taking the answer, it waits for that and asks again.
  Status revalidate(Node& node);

  // A lookup goes by its directory's path, and so can find what is in another directory that has taken that path.
  // Before such a find is changed, these make sure of the directory, or follow it. Not for a thread that holds any
  // lock.
  Status confirm_directory(const Name& name);
  Status confirm_directory_of(NodeId id);  // if this thread's call has come to the node by a path

  // As revalidate, and it checks the walk even if the node has writes pending. refresh() then does not, since a commit
  // would take the refusal for the loss of its file.
  Status check_at_open(Node& node);

  // The answer for a lookup that has failed with kNotFound or kStale, if the kernel may have come to the directory by a
  // name that it has just lost: kStale if that path now leads to something, and otherwise kNotFound. A WalkScope would
  // refuse too much, since the kernel does not repeat mkdir, mknod, symlink or link when their last lookup fails.
  Error check_miss(const Name& name, const Walk& walk, Error miss);

  // For a request that has come to a directory by a descriptor, and has failed. kStale becomes kNotFound, as on a local
  // disk, if the directory has been removed. It waits a moment for the event that tells a removal from a rename.
  Error explain_failure_in(NodeId directory, Error failure);

  // Whether a lookup of this name may be the kernel's check of one that it has cached.
  bool kernel_may_have(const Name& name) const;

  // A kernel that is told to drop attributes ignores the answer that it is waiting for, and then reads by the old size.
  // So it is told once for each change, and await_kernel_invalidation() must come before a promise of fresh bytes: it
  // returns when nothing more will be said of the changes that are known by now.
  void invalidate_changed_attributes(Node& node);
  void await_kernel_invalidation(Node& node);

  // As KernelCache::await_page_invalidations, for all changes that the node has shown by now.
  bool await_page_invalidations(Node& node);

  // Whether the kernel may be reading this node's pages. If so, it has by now been asked to drop any that are older
  // than the attributes that were reported before this call. Whoever opens a closed file drops its old pages first.
  bool pages_in_use(NodeId id);

  // These ignore a node that is not known, and wait for no request. The second is for a change of ours whose answer the
  // kernel did not get.
  void invalidate(NodeId id);
  void kernel_missed_change(NodeId id, bool of_bytes);

  // For a write of ours that did not end up as the kernel has it cached. Waits for no request.
  void invalidate_wrong_pages(Node& node);

  // As refresh, for one name. Nothing if it is free; kStale if it is not the object that the kernel takes it for.
  Result<std::optional<Entry>> entry_at(const Name& name, const FilerPath& path, Node* expected);

  // Lock the path of a node, or the paths of names; see PathLocks.
  Result<PathLocks::Lock> lock_shared(NodeId id);
  Result<PathLocks::Lock> lock_shared(const Name& name);
  Result<PathLocks::Lock> lock_exclusive(const std::vector<Name>& names);

 private:
  Result<std::shared_ptr<Node>> current(NodeId id);
  bool renew(Node& node, Instant now);
  Duration name_lifetime(const Attributes& attributes, bool watched) const;
  Instant oldest_cached_name(Instant now) const;
  Status check_walk(NodeId id) const;
  Status confirm_walk(Node& node);
  Status check_other_names(Node& node);
  Result<std::vector<FilerPath>> paths_of(const std::vector<Name>& names) const;

  // False if the answer was left out for fear of taking the node back in time. One that was read under the filer's
  // locks is the newest.
  enum class Answer { kUnlocked, kNewest };
  bool accept(Node& node, const Entry& entry, Instant asked_at, Answer answer = Answer::kNewest);

  Filer& filer_;
  TransactionManager& transactions_;
  KernelCache& kernel_;
  const Clock& clock_;
  const Consistency consistency_;
  const std::shared_ptr<MemoryMeter> meter_;
  Freshness freshness_;
  NodeTable nodes_;
  PathLocks locks_;
  Trimmer trimmer_;

  // By node. Each is held from noticing a change until the kernel's cache has that in hand.
  Sharded<std::monostate> dropping_pages_;
  Sharded<std::monostate> dropping_attributes_;
};

}  // namespace sw
