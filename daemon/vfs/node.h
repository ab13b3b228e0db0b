#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "daemon/data/file_reader.h"
#include "daemon/data/file_writer.h"
#include "daemon/vfs/types.h"

namespace sw {

// What we know of one file or folder, with this mount's uncommitted changes on top. Safe from any thread; no call waits
// for the cluster.
class Node {
 public:
  // Counts the changes to a file's bytes that the kernel has not seen happen.
  enum class Epoch : std::uint64_t {};

  // An open file as it is now.
  struct View {
    std::shared_ptr<FileReader> reader;
    std::vector<FileWriter::Patch> patches;  // on top of what the reader gives
    std::uint64_t size = 0;
    Epoch epoch{};
    std::uint64_t kernel_size = 0;  // what the kernel was last told
    bool kernel_pages_current = true;
  };

  // What the next commit has to store.
  struct Pending {
    std::shared_ptr<FileWriter> writer;
    std::optional<std::uint64_t> appended_at;  // the size before, if all the writes were appends
    std::optional<Timestamp> modified;
    Timestamp modified_before;  // the entry's, when that was set
  };

  // Writes that were accepted and then could not be stored.
  struct Loss {
    std::uint64_t count = 0;
    Error last;
    bool reported = true;
  };

  // `asked_at` is when the question that brought `entry` was put to the filer.
  Node(NodeId id, std::uint64_t inode, const Entry& entry, Instant asked_at);

  NodeId id() const { return id_; }
  std::uint64_t inode() const { return inode_; }
  FileKind kind() const { return kind_; }

  // Held while writing to the node or changing its entry, and taken before any path lock.
  std::timed_mutex& changing() { return changing_; }

  // What the filer says.

  // Whether an entry found in this node's place is still the same object.
  bool is(const Metadata& found) const;

  // Takes the filer's word, unless something newer is known. True if an open file's bytes have changed.
  bool accept(const Entry& entry, Instant asked_at);

  bool fresh(Instant now) const;
  void expire();
  std::shared_ptr<const Metadata> metadata() const;
  std::uint64_t size() const;

  // For a reply to the kernel, which is taken to know this size from now on.
  Attributes report(Instant now);

  // A rename onto an existing name gives the entry that name's creation time.
  void expect_new_creation_time();

  // One of its names is a hidden one, which stat does not count.
  void set_hidden(bool hidden);

  // A name of it has been removed, at `time`. If that was the last, there is no entry to follow any more.
  void lost_name(Timestamp time);
  bool removed() const;

  // Being open. A file's chunk list is kept only meanwhile, from the next accept() on.

  void add_opener(bool writable);
  bool remove_opener(bool writable);  // true for the last
  bool is_open() const;

  // With the patches for `range`. Nothing if the chunk list is not at hand.
  std::optional<View> view(ByteRange range, Transport& transport, ChunkCache& cache);

  void kernel_dropped_pages(Epoch epoch);
  void distrust_kernel_pages();

  // Changes. Writes and commits need changing().

  Pending pending() const;
  void set_pending(Pending pending, std::uint64_t kernel_wrote_to);

  // A name in this folder has come or gone.
  void touch(Timestamp time, Instant now);
  bool names_changed_since(Instant then) const;

  // An mtime that the user has set is not undone by mapped pages that the kernel writes out later.
  bool mtime_pinned() const { return mtime_pinned_; }
  void pin_mtime(bool pinned) { mtime_pinned_ = pinned; }

  // From now until one of the next four, the filer's word is ignored: it might or might not include the commit.
  void begin_commit();
  void postpone_commit(Instant now);
  void finish_commit(const Entry& stored, const Pending& committed, Instant now);
  void lost_hidden_name(Instant now);
  void fail_commit(const Error& cause, Instant now);

  bool committed_since(Instant then) const;

  Loss loss() const;
  void loss_reported();

 private:
  void take(const Entry& entry);
  void count_lost_name(Timestamp time);
  std::uint64_t size_locked() const;

  const NodeId id_;
  std::atomic<std::uint64_t> inode_;  // only a folder's can change; see is()
  const FileKind kind_;

  std::timed_mutex changing_;
  std::atomic<bool> mtime_pinned_ = false;

  mutable std::mutex mutex_;
  std::shared_ptr<const Metadata> metadata_;
  Instant known_at_;
  Instant committed_at_;  // the end of time while a commit is under way
  Instant names_changed_at_;
  std::uint64_t size_ = 0;
  std::uint64_t stored_bytes_ = 0;
  std::uint64_t fingerprint_ = 0;
  std::uint64_t kernel_size_ = 0;
  Epoch epoch_{};
  Epoch kernel_epoch_{};
  std::uint32_t openers_ = 0;
  std::uint32_t writable_openers_ = 0;
  bool expired_ = false;
  bool creation_time_may_change_ = false;
  bool hidden_ = false;
  std::unique_ptr<Content> content_;  // until it moves into the reader
  std::shared_ptr<FileReader> reader_;
  Pending pending_;
  std::unique_ptr<Loss> loss_;
};

// What stat shows as the inode number: the stored one, else one derived from the entry's place.
std::uint64_t inode_number(const Entry& entry, std::uint64_t parent_inode);

// For something new.
std::uint64_t new_inode_number();

}  // namespace sw
