// What a frontend and the file system say to each other.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "daemon/filer/entry.h"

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

// As on ext4.
inline constexpr std::uint64_t kLargestWritableFile = 16 * 1024 * kGiB - 4096;

inline Error file_too_large() {
  return {Errc::kFileTooLarge, "a file can't be that large"};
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
  virtual void drop_attributes(NodeId node) = 0;

  // Done soon, on another thread, since it waits for reads in flight. Drops the attributes too.
  virtual void drop_pages(NodeId node) = 0;

  // Waits, for a short while at most, until those are done for this node.
  virtual void await_drops(NodeId /*node*/) {}

  // As drop_pages, but done on return, with changed pages written to us first. The caller must hold nothing that a read
  // or a write needs.
  virtual Status drop_pages_now(NodeId node) = 0;

  // Done soon, on another thread, since it waits for the folder's lock.
  virtual void drop_name(NodeId parent, std::string name) = 0;

  // The same, for a name that turned out to be wrong in the course of some other request. For a kernel that keeps names
  // on our word.
  virtual void take_back_name(NodeId /*parent*/, const std::string& /*name*/) {}

  // Puts all of a file's bytes into the cache, if the kernel allows that; done on return. Nothing may be reading or
  // writing the file.
  virtual void fill_pages(NodeId /*node*/, std::span<const Bytes> /*pieces*/) {}

  // Asks the kernel to forget these unless they are in use; done on return. The caller must hold nothing that a request
  // needs. For a kernel that tells us what it has forgotten.
  virtual void release(std::span<const UnusedNode> /*nodes*/) {}

  // For a kernel whose caches never expire; done soon. Another client has changed this node, or a name in this folder.
  virtual void changed_elsewhere(NodeId /*node*/) {}

  // Likewise: there may have been changes of which we will never hear.
  virtual void missed_changes() {}
};

}  // namespace sw
