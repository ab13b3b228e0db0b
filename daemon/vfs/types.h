// What a frontend and the file system say to each other.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/meta/entry.h"
#include "client/meta/filer.h"
#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/telemetry/records.h"

namespace sw {

// Both kinds of number are never used twice in the life of a mount.
enum class NodeId : std::uint64_t {};
enum class HandleId : std::uint64_t {};

inline constexpr NodeId kRootNode{1};

// The thread that made a request.
enum class Caller : std::int32_t {};
inline constexpr Caller kUnknownCaller{0};

// How long the daemon and the kernel together may trust a name or attributes with nothing to vouch for them.
inline constexpr Duration kCacheLifetime = std::chrono::seconds(1);

// What a node takes with all of its records, but without its name, its chunk list and any long attributes.
inline constexpr std::uint64_t kNodeBytes = 1024;

inline constexpr std::uint64_t kMinPageSize = 4 * kKiB;
inline constexpr ByteRange kEveryByte{0, kMaxFileSize};

// As on ext4.
inline constexpr std::uint64_t kMaxWritableFileSize = 16 * 1024 * kGiB - 4096;

inline Error file_too_large() {
  return {Errc::kFileTooLarge, "a file can't be that large"};
}

// As an inode number: positive as a signed number, and never 0 or the root's 1.
inline std::uint64_t usable_inode(std::uint64_t bits) {
  return (bits >> 1) | 2;
}

// Whether opening a file to read it asks the filer, or relies on the event stream.
enum class Consistency { kCloseToOpen, kRelaxed };

// Whether setting an extended attribute needs it to be missing, or to be there.
enum class XattrMode { kAny, kCreate, kReplace };

// What a user can choose about the file system's behaviour.
struct VfsOptions {
  FilerPath root;
  bool read_only = false;
  bool xattrs = true;
  bool acls = false;  // only for a kernel that enforces them
  bool distributed_locks = true;
  Consistency consistency{};
  std::uint64_t memory = 0;  // for nodes, chunk lists and listings
  std::uint16_t umask = 0;   // on top of the caller's own
  std::chrono::seconds ttl{};
  std::uint64_t quota = 0;  // 0 for none
  Duration retry_time{};
  Duration orphan_time{};
  Duration lock_lease{};
};

struct Attributes {
  NodeId node{};
  Duration valid_for{};
  Duration name_valid_for{};  // can be longer, since whatever uses a name checks the attributes
  std::uint64_t inode = 0;
  FileKind kind = FileKind::kRegular;
  std::uint16_t permissions = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t device = 0;
  std::uint32_t links = 1;
  std::uint64_t size = 0;
  std::uint64_t stored_bytes = 0;  // less than the size if there are holes
  Timestamp modified;
  Timestamp changed;
  Timestamp accessed;

  bool size_is_settled = false;  // the kernel has no page from before this size, so no invalidation need be waited for
};

// Names that start with this belong to files that are open but have been removed; mounts don't show them.
inline constexpr std::string_view kHiddenPrefix = ".sw-rdma-open.";

inline bool is_hidden_name(std::string_view name) {
  return name.starts_with(kHiddenPrefix);
}

// A name in a directory.
struct Name {
  NodeId parent{};
  std::string text;

  auto operator<=>(const Name&) const = default;
};

// How the kernel came to a request. It walks a path through names that it has cached, and tells us only the node at
// which it ended. If another host has moved that node, or a directory above it, we would follow it and act on what the
// path no longer names. So such a request fails with kStale, on which the kernel looks up every name again and repeats
// the call, once. An empty Walk is for a request that has not come by a path.
struct Walk {
  // The file, or the directories of the names. A rename and a link have two; NodeId{} is none.
  std::array<NodeId, 2> ends{};

  Instant ended_at;

  // Set if this is the repeat: no name that was wrong by then has been used. A node that had moved is then meant, as
  // the caller's working directory or by way of a descriptor.
  std::optional<Instant> restarted_at;

  // Every name that the kernel knows is bound here, even if `ends` is empty. The module also has names of its own.
  bool names_are_bound = false;
};

struct Creation {
  FileKind kind = FileKind::kRegular;
  std::uint16_t permissions = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t device = 0;
  std::string symlink_target;
  std::optional<Caller> writer;  // who will flush it, and is told if that fails
  std::uint16_t umask = 0;       // the caller's, which a default ACL overrides
};

struct RenameOptions {
  bool may_replace = true;

  // After ESTALE, the kernel will look the names up again and repeat the call.
  bool repeatable = false;
};

struct OpenOptions {
  bool writable = false;

  // The kernel can be made to look the file up again and then repeat the call, which is the only sure way to give it a
  // new size. It does that once, so not if this is the repeat.
  bool repeatable = false;

  // Its reads will look in the kernel's page cache.
  bool through_pages = false;

  // Pages that are changed through a mapping will come as WriteKind::kMappedPages.
  bool mappable = false;

  // The module names none, and closes a reader only some time after its last read.
  std::optional<std::uint32_t> user;
};

// What a create does if another client has just taken the name.
enum class IfExists { kFail, kOpen, kTruncate };

struct OpenedFile {
  HandleId handle{};
  bool keep_pages = false;  // what the kernel has cached of the file is still right
};

struct CreatedFile {
  Attributes attributes;
  OpenedFile file;
};

enum class WriteKind {
  kAtOffset,
  kAppend,       // at the file's end, which the kernel may not know
  kMappedPages,  // written some time after the application changed them
};

// Whether the kernel keeps the bytes of a read.
enum class ReadDestination { kElsewhere, kPageCache };

enum class SeekTarget { kData, kHole };

struct AttributeUpdate {
  std::optional<std::uint16_t> permissions;
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint64_t> size;
  std::optional<Timestamp> modified;
  std::optional<Timestamp> accessed;
};

struct AclUpdate {
  std::string_view name;   // of its extended attribute
  std::string_view value;  // empty to remove it

  // As for a chmod, a file stays set-gid only if the caller is privileged or in its group.
  std::function<bool(std::uint32_t group)> may_keep_set_gid;
};

// The mode of an fallocate.
struct Allocation {
  bool hole = false;
  bool zero = false;
  bool keep_size = false;
};

struct DirectoryItem {
  std::string name;
  std::uint64_t next_position = 0;  // where a listing resumes after this item

  // If the node is not 0, it has gained a reference as by a lookup. Otherwise only the inode and the kind are set.
  Attributes attributes;
};

// Whether the reply to a listing has room for an item of this name; saying yes uses that room up.
using ReserveItem = std::function<bool(std::string_view name)>;

// A part of a directory, without the names that a mount can't show. So it can be empty and have more after it.
struct ListingPage {
  std::vector<Entry> entries;  // in name order
  bool more = false;
  std::string last_name;  // where the next one starts
  Instant asked_at;
  std::shared_ptr<const void> memory;  // counts it against the budget for as long as it lives
};

// Counts the changes to a file's bytes that the kernel has not seen happen.
enum class PageEpoch : std::uint64_t {};

// A lock "to the end of the file" ends here.
inline constexpr ByteRange kWholeFile{0, std::uint64_t{1} << 63};

// As on a local disk, locks of different families never meet.
enum class LockFamily : std::uint8_t { kFcntl, kFlock };

// From the weakest to the strongest.
enum class LockMode : std::uint8_t { kNone, kShared, kExclusive };

// A process or an open file. It means nothing outside its mount.
enum class LockOwner : std::uint64_t {};

struct FileLock {
  LockFamily family = LockFamily::kFcntl;
  LockMode mode = LockMode::kNone;
  ByteRange range = kWholeFile;
  LockOwner owner{};
  HandleId handle{};  // what it was taken through
  pid_t process = 0;  // 0 on another mount

  bool same_owner(const FileLock& other) const { return family == other.family && owner == other.owner; }

  // Whether two different owners can't have both.
  bool excludes(const FileLock& other) const {
    return family == other.family && range.overlaps(other.range) && std::min(mode, other.mode) != LockMode::kNone &&
           std::max(mode, other.mode) == LockMode::kExclusive;
  }
};

// A transfer as `sw-rdma-ctl top` sees it.
struct FileActivity {
  std::uint64_t handle = 0;
  telemetry::Action action{};
  std::string path;
  std::uint64_t bytes = 0;
  Instant last;
};

// A node that the daemon would like to be rid of.
struct UnusedNode {
  NodeId node{};
  FileKind kind{};
  NodeId parent{};
  std::string name;
};

// What the kernel has cached, as the file system sees it. A frontend implements it; any thread may call it.
class KernelCache {
 public:
  virtual ~KernelCache() = default;

  // Done on return.
  virtual void invalidate_attributes(NodeId node) = 0;

  // Done soon, on another thread, since it waits for reads in flight. Invalidates the attributes too.
  virtual void invalidate_pages(NodeId node) = 0;

  // One that takes longer is waiting for a page, and has invalidated the attributes already.
  static constexpr Duration kInvalidationTimeout = std::chrono::seconds(1);

  // Waits for kInvalidationTimeout at most, until those are done for this node. False if they are not.
  virtual bool await_page_invalidations(NodeId /*node*/) { return true; }

  // As invalidate_pages, but done on return, with changed pages written to us first. The caller must hold nothing that
  // a read or a write needs.
  virtual Status invalidate_pages_now(NodeId node) = 0;

  // Invalidates the whole pages of `range`. For a write, which may hold one of them itself, so the work can outlast the
  // call.
  virtual void invalidate_written_pages(NodeId /*node*/, ByteRange /*range*/, Duration /*timeout*/) {}

  // Done soon, on another thread, since it waits for the directory's lock.
  virtual void invalidate_name(NodeId parent, std::string name) = 0;

  // The same, for a name that turned out to be wrong in the course of some other request. For a kernel that keeps names
  // on our word.
  virtual void take_back_name(NodeId /*parent*/, const std::string& /*name*/) {}

  // Waits, for a short while at most, until the names that have been invalidated or taken back by now are gone.
  virtual void await_name_invalidations() {}

  // Puts all of a file's bytes into the cache, if the kernel allows that; done on return. Nothing may be reading or
  // writing the file.
  virtual void fill_pages(NodeId /*node*/, std::span<const Bytes> /*pieces*/) {}

  // Asks the kernel to forget these unless they are in use; done on return. The caller must hold nothing that a request
  // needs. For a kernel that tells us what it has forgotten.
  virtual void release(std::span<const UnusedNode> /*nodes*/) {}

  // For a kernel whose caches never expire; done soon. Another client has changed this node, or a name in this
  // directory.
  virtual void changed_elsewhere(NodeId /*node*/) {}

  // Likewise: there may have been changes of which we will never hear.
  virtual void missed_changes() {}
};

}  // namespace sw
