#pragma once

#include <functional>
#include <map>

#include "client/file/content_editor.h"
#include "client/meta/transaction.h"
#include "common/base/mutex.h"
#include "common/base/periodic.h"
#include "daemon/vfs/locks/lock_fences.h"
#include "daemon/vfs/moves.h"
#include "daemon/vfs/reporter.h"
#include "daemon/vfs/tree.h"
#include "daemon/vfs/write_once.h"

namespace sw {

// The only place where an existing entry is written. The filer takes whole entries and frees the needles that they
// leave out, so every change is made to the entry as it is now: lock, look up, edit, update if unchanged, else start
// again. Safe from any thread.
class Committer {
 public:
  // Called once for each attempt. ctime has been set already, and mtime too if the content changes.
  using Edit = std::function<Status(Metadata&)>;

  struct Change {
    Edit edit;
    ContentChange content;  // without `written`: the node's pending writes are always committed first
    bool sets_mode = false;
  };

  Committer(Tree& tree, Filer& filer, TransactionManager& transactions, const LockFences& fences, Moves& moves,
            WriteOnce& write_once, ContentEditor::Tools tools, Reporter& reporter, const VfsOptions& options);

  // These need node.write_mutex(). After any failure but kInterrupted, pending writes are gone and count as a loss.
  Status flush(Node& node);
  Status change(Node& node, const Change& change);

  // As a step of the caller's transaction, which owns `path` and may have just read `entry` there. The node has been
  // flushed. Returns what was stored.
  Result<Entry> change(Transaction& transaction, Node& node, const FilerPath& path, std::optional<Entry> entry,
                       const Edit& edit);

  // The same as the first two, taking the lock themselves.
  Status flush(NodeId id);
  Result<Attributes> change(NodeId id, const Change& change);

  // Stores the file's inode number and id, if it lacks either. Without them, a file that takes its name later could not
  // be told from it. Its times stay as they are.
  Status store_identity(Node& node);

  // The node has something pending. It is kept in the table, and flushed soon if nobody else does that.
  void schedule(const std::shared_ptr<Node>& node);

  // A name in this directory has come or gone. The filer leaves a directory's times alone, so we set them, a little
  // later.
  void touch(NodeId directory, Node::NameChange change);

  // Commits what every node has pending by now. kIo if writes have been lost since the last such call, as Linux reports
  // for a local disk.
  Status flush_pending();

  // For the end of the mount. Fails if anything was lost.
  Status flush_all();

  // The node's write_mutex(), for a commit that must not let another host's append into the middle of one of ours.
  Result<std::unique_lock<std::timed_mutex>> lock_between_appends(Node& node) const;

 private:
  struct Scheduled {
    std::shared_ptr<Node> node;
    Instant first;
    Instant last;
    bool running = false;
  };
  class Attempts;

  Status commit(Node& node, const Change& change);
  void unschedule(Node& node);
  std::vector<std::shared_ptr<Node>> scheduled_nodes();
  void flush_due();
  Status lock_and_flush(Node& node);

  Tree& tree_;
  Filer& filer_;
  TransactionManager& transactions_;
  const LockFences& fences_;
  Moves& moves_;
  WriteOnce& write_once_;
  const ContentEditor::Tools tools_;
  Reporter& reporter_;
  const Duration retry_time_;
  const bool exclusive_;  // commits take a lock that holds across hosts

  std::atomic<std::uint64_t> losses_ = 0;
  std::atomic<std::uint64_t> reported_losses_ = 0;

  Mutex mutex_;
  std::map<NodeId, Scheduled> scheduled_ SW_GUARDED_BY(mutex_);

  ThreadPool flushers_;
  Periodic timer_;
};

}  // namespace sw
