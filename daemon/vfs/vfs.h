// The file system: all that the frontends see of this directory.
//
// The kernel names files by node number, and the filer knows only paths. NodeTable joins the two, and each Node holds
// what is cached of one file. Tree answers lookups and decides when to ask the filer again, and Coherence invalidates
// what the filer's events say has changed. Files has the open files, Names makes, removes and renames, and Committer is
// the only writer of an existing entry.
//
// Every change follows one rule: lock the directory, read the entry afresh, and write it on condition that it is still
// that. So no cached state can undo another host's work.
#pragma once

#include <memory>
#include <stop_token>

#include "client/file/read_reply.h"
#include "daemon/handover/saved_state.h"
#include "daemon/vfs/node_ref.h"
#include "daemon/vfs/types.h"

namespace sw {

class ChunkCache;
class Filer;
class Fetcher;
class WriteBack;

// The file system, as a frontend sees it. The kernel has checked permissions; everything else is checked here.
//
// A call that returns the Attributes of a name gives its node a reference, which forget() gives back. kStale asks the
// kernel to look the path up again; see Walk. Calls wait for the cluster, and heed the thread's interrupt unless they
// have begun to change something. Safe from any thread.
class Vfs {
 public:
  // All must outlive the Vfs.
  struct Dependencies {
    Filer& filer;
    Fetcher& fetcher;
    ChunkCache& cache;
    WriteBack& write_back;
    KernelCache& kernel;
    telemetry::Recorder& recorder;
    const Clock& clock;
  };

  // `root` comes from open_root(). `collection` stands in records for what is in no bucket.
  Vfs(const VfsOptions& options, const Dependencies& dependencies, const Entry& root, std::string collection,
      const handover::RestoredState& restored_state);
  ~Vfs();

  const VfsOptions& options() const;
  const Clock& clock() const;

  // Names.

  struct Lookup {
    Result<Attributes> found;
    bool may_be_cached = false;  // the kernel may only be checking a name that it has, and won't repeat its call
    Duration missing_for{};      // how long it may remember a kNotFound
  };

  // On some mounts it may be answered from a listing; see NameAhead.
  Lookup lookup(const Name& name, const Walk& walk);

  // Always asks the filer.
  Result<Attributes> lookup_uncached(const Name& name);

  // Ignores a node that is not known.
  void forget(NodeId node, std::uint64_t count = 1);

  Result<Attributes> make(const Name& name, const Creation& creation, const Walk& walk = {});
  Result<Attributes> link(NodeId node, const Name& name, const Walk& walk = {});
  Status unlink(const Name& name, const Walk& walk = {});
  Status remove_directory(const Name& name, const Walk& walk = {});
  Status rename(const Name& from, const Name& to, const RenameOptions& how = {}, const Walk& walk = {});

  // Attributes. What is read can be a second old. A change is committed on return, unless the caller is still creating
  // the file. A change that may have come through a descriptor must be given an empty Walk.

  Result<Attributes> attributes(NodeId node);
  Result<Attributes> attributes_for_read(NodeId node, HandleId file);  // see Files::commit_appends_of_others
  Result<std::string> read_link(NodeId node);
  Result<Attributes> set_attributes(NodeId node, const AttributeUpdate& update, Caller caller = kUnknownCaller,
                                    const Walk& walk = {});
  Result<std::string> xattr(NodeId node, std::string_view name);
  Result<std::string> xattr_names(NodeId node);  // each ends in a NUL
  Status set_xattr(NodeId node, std::string_view name, std::string_view value, XattrMode mode,
                   Caller caller = kUnknownCaller, const Walk& walk = {});
  Status remove_xattr(NodeId node, std::string_view name, const Walk& walk = {});
  Status set_acl(NodeId node, const AclUpdate& update, Caller caller, const Walk& walk);  // xattr() reads it
  Result<Capacity> capacity();

  // Whether a program may have it open. The kernel opens FIFOs and devices without telling us.
  bool may_be_open(NodeId node) const;

  // Files.

  // Checks the file with the filer, unless it is for reading and consistency is relaxed.
  Result<OpenedFile> open(NodeId node, const OpenOptions& how, const Walk& walk = {});

  // For a name that the kernel takes to be free. If it is not, and is to be opened, the kernel must look again and
  // check that file: kStale. Where it would not repeat the call, the file is opened here, if no check could refuse
  // that.
  Result<CreatedFile> create(const Name& name, const Creation& creation, const OpenOptions& how,
                             IfExists if_exists = IfExists::kFail, const Walk& walk = {});

  // A file that has no name, and ends with its last close unless link() has given it one.
  Result<CreatedFile> create_unnamed(NodeId directory, const Creation& creation, const OpenOptions& how,
                                     const Walk& walk);

  // Short only at the end of the file. Data that can't be had is an error; it is never zeros.
  Result<ReadReply> read(HandleId file, ByteRange range, ReadDestination destination = ReadDestination::kElsewhere);

  // How many bytes were taken: fewer than all only after an interrupt. kInterrupted means none.
  Result<std::size_t> write(HandleId file, std::uint64_t offset, Bytes bytes, WriteKind kind);

  Result<std::uint64_t> seek(HandleId file, std::uint64_t offset, SeekTarget target);

  // No room is set aside, and a zeroed range becomes a hole.
  Status allocate(NodeId node, ByteRange range, Allocation how);

  // Stores these chunks of the file at `path` anew, where it still has them. Its bytes and
  // attributes stay.
  Status rewrite_chunks(const FilerPath& path, std::span<const Chunk> chunks);

  // Commits all that has been written to the file, through any handle, and has the volume servers sync it. Once writes
  // have been lost, this and write() fail for every writable handle that was open then.
  Status sync(HandleId file);

  // A process closes a descriptor: a writable handle commits as in sync(), and the process's fcntl locks end.
  Status flush(NodeId node, HandleId file, LockOwner process);

  // The handle's last descriptor has gone, and its locks go with it. True if writes were lost, of which no caller
  // hears.
  bool release(NodeId node, HandleId file);

  // Directories.

  Result<HandleId> open_directory(NodeId node, const Walk& walk = {});

  // The items from `position` on, "." and ".." first; none at the end. Position 0 starts afresh.
  Result<std::vector<DirectoryItem>> read_directory(HandleId directory, std::uint64_t position, bool with_nodes,
                                                    const ReserveItem& reserve);
  void close_directory(HandleId directory);

  // Names are committed as they change; only the directory's times can be waiting.
  Status sync_directory(NodeId node);

  // flock and fcntl locks, which hold across hosts. These need VfsOptions::distributed_locks.

  // Takes, changes or (with kNone) gives up a lock. kWouldBlock if another owner is in the way.
  Status try_lock(NodeId node, const FileLock& wanted);

  // Returns at once. `done` is called once, on any thread: with kInterrupted if `cancel` fires first.
  void lock_when_free(NodeId node, const FileLock& wanted, const std::stop_token& cancel,
                      std::function<void(const Status&)> done);

  Result<std::optional<FileLock>> conflicting_lock(NodeId node, const FileLock& wanted);

  // Whether the owner of `lock` holds anything on the file, or did until its lease ran out.
  bool holds_lock(NodeId node, const FileLock& lock);

  // Gives up what was locked through this handle.
  void unlock_all(NodeId node, HandleId file);

  // Keeping the kernel's cache right. These wait for no request, and ignore a node that is not known.

  // Whether the kernel may be reading this node's pages. If so, it has by now been asked to drop any that are older
  // than the attributes that were returned before this call.
  bool pages_in_use(NodeId node);

  // Each runs `drop`, which has the kernel drop that. They first wait for a read whose reply the kernel must not
  // ignore, and note which versions of the file have gone.
  void invalidate_attributes_with(NodeId node, const std::function<void()>& drop);
  void invalidate_pages_with(NodeId node, std::optional<ByteRange> part, const std::function<void()>& drop);

  // The next question about it goes to the filer.
  void invalidate(NodeId node);

  // For a change of ours whose answer the kernel did not get.
  void kernel_missed_change(NodeId node, bool of_bytes);

  // For a kernel that names files by path, and neither opens nor forgets them.

  Result<NodeRef> node(NodeId node) const;
  bool has_name(NodeId node) const;

  // It has lost a name while it was open here.
  bool is_hidden(const NodeRef& node) const;

  // Asks the filer now. kStale if no known name leads to it any more.
  Status revalidate(const NodeRef& node);
  Attributes cached_attributes(const NodeRef& node);

  // As release(), for a handle that no lock is taken through.
  void close(HandleId file);

  // Whether they are one object that another client has renamed, rather than two with one inode number.
  bool is_renamed_to(const NodeRef& earlier, const NodeRef& later);

  // A missing directory looks empty. An entry of the page becomes a node by adopt().
  Result<ListingPage> list(NodeId directory, std::string after, std::optional<std::uint32_t> limit);
  Result<Attributes> adopt(NodeId directory, const Entry& entry, Instant asked_at);

  // The mount as a whole.

  struct MemoryUse {
    std::uint64_t used = 0;
    std::uint64_t limit = 0;
    bool nearly_full = false;
  };

  // Of nodes, chunk lists and listings.
  MemoryUse memory_use() const;

  Result<FilerPath> path_of(NodeId node) const;
  std::vector<NodeRef> open_files(bool only_writable = false) const;

  // The transfers that have moved bytes since `then`, as far as those that have ended are remembered.
  std::vector<FileActivity> activity_since(Instant then) const;

  // Ends every wait for a lock with kNoLocks, and so will later ones. For while the frontend can still answer.
  void stop_lock_waits();

  // As sync(), for all that has been written through this mount. It also fails, once, for each earlier loss. A frontend
  // whose kernel has not just written back the mapped pages asks for that, and must hold nothing that a write needs.
  enum class MappedPages { kAlreadyWritten, kWriteBack };
  Status sync_file_system(MappedPages pages);

  // Commits what every file has pending. Fails if writes were lost.
  Status sync_all();

  // Once the frontend has stopped: as sync_all(), and it gives up locks and hidden files. Transfers that are still
  // under way end with `outcome`.
  Status finish(const Status& outcome = {});

  // In its place, if another daemon will go on from what is saved. Lost writes are then reported to their writers.
  void hand_over();

 private:
  struct Parts;
  const std::unique_ptr<Parts> parts_;
};

}  // namespace sw
