#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "client/file/file_reader.h"
#include "client/file/file_writer.h"
#include "common/base/mutex.h"
#include "daemon/handover/saved_state.h"
#include "daemon/vfs/commit_state.h"
#include "daemon/vfs/held_attributes.h"
#include "daemon/vfs/kernel_pages.h"
#include "daemon/vfs/kernel_size.h"
#include "daemon/vfs/lost_writes.h"
#include "daemon/vfs/memory_meter.h"
#include "daemon/vfs/new_file.h"
#include "daemon/vfs/refills.h"
#include "daemon/vfs/types.h"
#include "daemon/vfs/validity.h"

namespace sw {

// What we know of one file or directory, with this mount's uncommitted changes on top. It keeps Validity, CommitState,
// KernelPages, KernelSize, NewFile and LostWrites in step, under one mutex. Safe from any thread; no call waits for the
// cluster.
class Node {
 public:
  using Epoch = PageEpoch;

  // An open file as it is now.
  struct View {
    std::shared_ptr<FileReader> reader;
    std::vector<FileWriter::Patch> patches;  // on top of what the reader gives
    std::uint64_t size = 0;
    Epoch epoch{};
    std::uint64_t kernel_size = 0;          // what the kernel was last told
    std::uint64_t largest_kernel_size = 0;  // what it may have kept
    bool kernel_pages_current = true;
    bool appends_displaced = false;  // so the patches are not where those bytes will be
  };

  // What the next commit has to store.
  struct Pending {
    std::shared_ptr<FileWriter> writer;
    std::optional<std::uint64_t> appended_at;  // where the kernel put the first, if all the writes were appends
    Instant append_may_go_on_until;            // the kernel sends a write in parts, which end where pages do
    std::optional<Timestamp> modified;
    Timestamp modified_before;  // the entry's, when that was set
    std::shared_ptr<const HeldAttributes> held;
    bool lost_a_name = false;  // of a directory

    bool from_user() const { return writer || held; }  // as opposed to a directory's times
    bool empty() const { return !from_user() && !modified; }
    std::optional<Timestamp> changed() const;
    void modify(Timestamp now, const Metadata& stored);
  };

  // How far the file is known to be on disk: the chunks up to this stamp, and the manifests with this hash.
  struct SyncPoint {
    std::int64_t stamp = 0;
    std::uint64_t manifests = 0;
  };

  enum class NameChange { kAdded, kRemoved };

  // What all nodes of a mount share.
  struct Context {
    std::shared_ptr<MemoryMeter> meter;
    std::size_t max_kept_chunks = 0;  // the longest chunk list that a closed file keeps
    handover::StateStore* store = nullptr;
    const VolumeLocator* filer = nullptr;  // for its capabilities; null for a filer that has none
    KernelCache* kernel = nullptr;
  };

  // `asked_at` is when the question that brought `entry` was put to the filer.
  Node(NodeId id, std::uint64_t inode, const Entry& entry, Instant asked_at, const Context& context);

  // As an earlier daemon left it. It is expired, and what was uncommitted is a loss.
  Node(NodeId id, const handover::SavedNode& saved, std::string_view name, const Context& context);

  // For when the kernel can learn nothing more from this daemon: lets the next one keep the kernel's pages.
  void save_with_pages();

  NodeId id() const { return id_; }
  std::uint64_t inode() const { return inode_; }
  FileKind kind() const { return kind_; }

  // Held while writing to the node or changing its entry, and taken before any path lock.
  std::timed_mutex& write_mutex() { return write_mutex_; }

  // What the filer says.

  // Whether an entry found in this node's place is still the same object.
  bool is(const Metadata& found) const;

  // Takes the filer's word, unless something newer is known. True if an open file's bytes have changed.
  bool accept(const Entry& entry, Instant asked_at);

  // Whether that has brought other ACLs since the last call of this. The kernel keeps them even when it gets new
  // attributes, and loses them when it is told to drop those.
  bool take_acl_change();

  // The filer may serve two questions in the other order. So an answer that was on its way when the last was noted, and
  // looks older than that, proves nothing. Only a further question tells it from a change by a host whose clock is
  // slow.
  void note_answer(Instant now);
  bool may_be_overtaken(const Entry& entry, Instant asked_at) const;

  // Whether the kernel may hold these attributes.
  bool fresh(Instant now) const;
  bool asked_since(Instant then) const;

  // Makes it fresh without a question, if the last one was put after `asked_after` and any change since would have been
  // an event.
  bool renew(Instant now, Instant asked_after);

  // Only the answer to a later question makes it fresh again. True if it was fresh.
  bool invalidate(Instant now);

  std::shared_ptr<const Metadata> metadata() const;
  std::uint64_t size() const;
  bool is_remote_only() const { return remote_only_; }
  Version version() const;

  // For a reply to the kernel. That always takes the size in the reply to a truncate.
  Attributes report(Instant now);
  Attributes report_truncated(Instant now);

  // Whether the mode, the owner or the ACL has changed since the last of those.
  bool has_unreported_access_change() const;

  // Whether it will ask before it next uses them.
  bool kernel_has_no_attributes() const;

  // These are KernelSize's.
  void kernel_extended_to(std::uint64_t size);
  void note_write(std::uint64_t end, Instant now);
  bool begin_kernel_invalidation(Instant now);
  void end_kernel_invalidation(Instant now);
  bool replies_may_cross(Instant now) const;
  bool admit(const KernelSize::ShortRead& read, Instant now);
  void note_close(HandleId handle);
  bool kernel_surely_has(std::uint64_t size, Instant now);
  void expect_repeated_open(std::uint64_t size, Instant now);
  void note_repeated_open();

  // Whether the attributes have changed since the last call of this.
  bool take_change();

  // A rename onto an existing name gives the entry that name's creation time.
  void expect_new_creation_time();

  // One of its names is a hidden one, which stat does not count.
  void set_hidden(bool hidden);

  // For a file that was made without a name and has none yet: the path by which the filer's rules place its data.
  void set_placement(std::optional<FilerPath> path);
  std::optional<FilerPath> placement() const;

  // A name of it has been removed, at `time`. If that was the last, there is no entry to follow any more.
  void lost_name(Timestamp time);
  bool removed() const;

  // An event says that another client has removed it. That holds until the filer shows it again.
  void note_removal_elsewhere(Instant now);
  bool is_gone() const;  // for either reason

  // Being open. A long chunk list is kept only meanwhile, from the next accept() on.

  void add_opener(bool writable);
  bool remove_opener(bool writable);  // true for the last
  bool is_open() const;

  // Whether it has been looked up, or opened, since the last call of this.
  bool take_use() { return used_.exchange(false, std::memory_order_relaxed); }
  void note_use() { used_.store(true, std::memory_order_relaxed); }

  // True if this version of the bytes has not been read before, and so the kernel has none of them.
  bool mark_read();

  // The bytes that nobody has read yet; null if somebody has, or if the chunk list is not at hand.
  std::shared_ptr<const Content> unread_content() const;

  // Between these two, bytes are being put into the kernel's cache, by the only opener and with write_mutex() held. The
  // first refuses if there is another opener, or if the bytes are no longer those of `epoch`; the second says whether
  // they still are. A later opener must wait meanwhile: its write would hold a page and wait for write_mutex().
  bool begin_filling(Epoch epoch);
  bool end_filling(Epoch epoch);
  bool being_filled() const;

  // With the patches for `range`. Nothing if the chunk list is not at hand.
  std::optional<View> view(ByteRange range, Fetcher& fetcher, ChunkCache& cache, Instant now,
                           ReadDestination destination = ReadDestination::kElsewhere);

  bool kernel_pages_current() const;
  void kernel_dropped_pages(Epoch epoch);
  void invalidate_kernel_pages();

  // These are Refills'.
  void expect_page_invalidation(Instant now);
  void confirm_page_invalidation(Instant expected_at, Instant now);
  void begin_page_invalidation(Instant now);
  void end_page_invalidation(ByteRange range, Instant began_at, Instant now);
  Refills::Overlap refilled_part_of(ByteRange written, Instant arrived_at) const;

  // Pages that can be changed through a mapping; see PageVersions. They are tracked from the first of these until the
  // last writer closes. The first must come before the kernel is told whether to keep its pages.

  void track_pages();
  Bases page_bases(ByteRange range) const;
  void kernel_changed_pages(ByteRange range);
  Epoch epoch() const;
  void invalidation_finished(Epoch began_in);

  // Changes. Writes and commits need write_mutex().

  // See NewFile. This mount has just created the file, as `entry`, for a writer who will flush it.
  void mark_new(Entry entry, Caller creator);
  bool is_new() const;
  bool is_being_created_by(Caller caller) const;
  void no_longer_new();

  // That entry, once, if nothing has been heard of the file since, and it was created after `then`.
  std::optional<Entry> take_created_entry(Instant then);

  Pending pending() const;
  void set_pending(Pending pending, std::uint64_t kernel_wrote_to);

  // Whether appends are pending, and the file does not end where the kernel has put them.
  bool appends_displaced() const;

  // Whether appends are pending to a file that another client has been seen to change.
  bool has_contended_appends() const;

  // This mount seals the file as write-once. If it is open for writing here, that shows until its last such close.
  void note_seal();
  bool is_sealed_by_writer() const;

  // A name in this directory has come or gone.
  void touch(NameChange change, Timestamp time, Instant now);
  bool names_changed_since(Instant then) const;

  // An mtime that the user has set is not undone by mapped pages that the kernel writes out later.
  bool mtime_pinned() const { return mtime_pinned_; }
  void pin_mtime(bool pinned) { mtime_pinned_ = pinned; }

  // See CommitState. One of the four calls after begin_commit() ends it: the commit is to be tried again, has been
  // stored, has removed the hidden name, or has failed for good, which drops what is pending.
  void begin_commit();
  void postpone_commit(Instant now);
  void finish_commit(const Entry& stored, const Pending& committed, bool displaced, Instant now);
  void lost_hidden_name(Instant now);
  void fail_commit(const Error& cause, Instant now);

  bool committed_since(Instant then) const;

  SyncPoint sync_point() const;
  void set_sync_point(SyncPoint point);

  LostWrites lost_writes() const;
  void mark_loss_reported();

 private:
  Node(NodeId id, std::uint64_t inode, FileKind kind, const std::string& name, Instant asked_at,
       const Context& context);

  void take(const Entry& entry) SW_REQUIRES(mutex_);
  void set_metadata(Metadata metadata) SW_REQUIRES(mutex_);
  bool worth_keeping(const Content& content) const;
  void recount() SW_REQUIRES(mutex_);
  void save(std::uint64_t kernel_pages = 0) SW_REQUIRES(mutex_);
  void count_lost_name(Timestamp time) SW_REQUIRES(mutex_);
  std::uint64_t size_locked() const SW_REQUIRES(mutex_);
  bool appends_displaced_locked() const SW_REQUIRES(mutex_);
  bool has_contended_appends_locked() const SW_REQUIRES(mutex_);

  const NodeId id_;
  const VolumeLocator* const filer_;
  KernelCache* const kernel_;
  std::atomic<std::uint64_t> inode_;  // can change, unless it is a file's and is stored; see is()
  const FileKind kind_;
  std::atomic<bool> mtime_pinned_ = false;
  std::atomic<bool> used_ = true;
  const std::uint16_t max_kept_chunks_;
  const std::uint16_t name_bytes_;

  std::timed_mutex write_mutex_;

  mutable Mutex mutex_;

  // What the filer has said.
  std::shared_ptr<const Metadata> metadata_ SW_GUARDED_BY(mutex_);
  std::uint64_t size_ SW_GUARDED_BY(mutex_) = 0;
  std::uint64_t stored_bytes_ SW_GUARDED_BY(mutex_) = 0;
  std::atomic<bool> remote_only_ = false;
  std::uint64_t fingerprint_ SW_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<const Content> content_ SW_GUARDED_BY(mutex_);
  std::shared_ptr<FileReader> reader_ SW_GUARDED_BY(mutex_);
  Instant answered_at_ SW_GUARDED_BY(mutex_) = Instant::min();
  Instant removal_heard_at_ SW_GUARDED_BY(mutex_) = Instant::min();
  bool creation_time_may_change_ SW_GUARDED_BY(mutex_) = false;
  bool changed_ SW_GUARDED_BY(mutex_) = true;
  bool changed_elsewhere_ SW_GUARDED_BY(mutex_) = false;
  bool access_changed_ SW_GUARDED_BY(mutex_) = false;
  bool acl_changed_ SW_GUARDED_BY(mutex_) = false;

  // How this mount is using it.
  bool kernel_caches_attributes_ SW_GUARDED_BY(mutex_) = true;
  bool hidden_ SW_GUARDED_BY(mutex_) = false;
  bool unread_ SW_GUARDED_BY(mutex_) = true;
  bool being_filled_ SW_GUARDED_BY(mutex_) = false;
  bool sealed_by_writer_ SW_GUARDED_BY(mutex_) = false;
  std::uint32_t openers_ SW_GUARDED_BY(mutex_) = 0;
  std::uint32_t writable_openers_ SW_GUARDED_BY(mutex_) = 0;
  Instant names_changed_at_ SW_GUARDED_BY(mutex_);
  Pending pending_ SW_GUARDED_BY(mutex_);
  std::unique_ptr<const FilerPath> placement_ SW_GUARDED_BY(mutex_);
  SyncPoint sync_point_ SW_GUARDED_BY(mutex_);

  Validity validity_ SW_GUARDED_BY(mutex_);
  CommitState commit_ SW_GUARDED_BY(mutex_);
  KernelPages pages_ SW_GUARDED_BY(mutex_);
  KernelSize kernel_size_ SW_GUARDED_BY(mutex_);
  Refills refills_ SW_GUARDED_BY(mutex_);
  NewFile new_file_ SW_GUARDED_BY(mutex_);
  LostWrites lost_writes_ SW_GUARDED_BY(mutex_);

  MemoryMeter::Charge charge_ SW_GUARDED_BY(mutex_);
  handover::Slot slot_ SW_GUARDED_BY(mutex_);
};

// What stat shows as the inode number: the stored one, else one derived from the entry's place.
std::uint64_t inode_number(const Entry& entry, std::uint64_t parent_inode);

// For something new.
std::uint64_t new_inode_number();

}  // namespace sw
