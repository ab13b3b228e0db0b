// The messages of the seaweedvfs module, version 0.1.4: host byte order, natural alignment.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "common/base/bytes.h"
#include "common/base/result.h"
#include "daemon/vfs/types.h"

namespace sw::kmod {

inline constexpr std::size_t kMaxTransferSize = kMiB;
inline constexpr std::size_t kMaxMessageSize = 1'065'048;
inline constexpr std::size_t kMaxPathLength = 8191;
inline constexpr std::size_t kMaxEntriesPerReply = 32;

// What keys the module's inode cache, and shows as st_ino. In a reply, 0 leaves the cached attributes as they are.
enum class InodeNumber : std::uint64_t {};
inline constexpr InodeNumber kRootNumber{1};

// clang-format off
enum class Operation : std::uint32_t {
  kLookup = 1, kReaddir, kRead, kCreate, kMkdir, kUnlink, kRmdir, kSetattr, kWrite, kFlush, kRelease, kRename,
  kGetattr, kSymlink, kReadlink, kGetxattr, kSetxattr, kListxattr, kLink, kMknod, kStatfs, kLock,
};
// clang-format on

// Followed by two paths and data. Some operations borrow fields for other meanings.
struct RequestHeader {
  std::uint64_t tag;
  std::uint64_t offset;
  std::uint64_t size;
  std::int64_t mtime_seconds;
  std::int64_t atime_seconds;
  Operation operation;
  std::uint32_t path_length;
  std::uint32_t second_length;
  std::uint32_t data_length;
  std::uint32_t flags;
  std::uint32_t mode;
  std::uint32_t uid;
  std::uint32_t gid;
  std::uint32_t mtime_nanoseconds;
  std::uint32_t atime_nanoseconds;
  std::uint64_t padding;
};

struct WireAttributes {
  InodeNumber number;
  std::uint64_t size;
  std::int64_t mtime_seconds;
  std::int64_t ctime_seconds;
  std::int64_t atime_seconds;
  std::uint32_t mode;
  std::uint32_t uid;
  std::uint32_t gid;
  std::uint32_t links;
  std::uint32_t device;
  std::uint32_t mtime_nanoseconds;
  std::uint32_t ctime_nanoseconds;
  std::uint32_t atime_nanoseconds;
};

// Followed by data or by entries. With a tag of 0 it is a push: an order to drop what is cached of one inode.
struct ReplyHeader {
  std::uint64_t tag;
  WireAttributes attributes;
  std::int32_t negated_errno;
  std::uint32_t entry_count;
  std::uint32_t at_end;
  std::uint32_t data_length;
};

struct WireEntry {
  WireAttributes attributes;
  std::uint32_t type;
  std::uint32_t name_length;
  std::array<char, 256> name;
};

struct WireCapacity {
  std::uint64_t blocks;
  std::uint64_t free_blocks;
  std::uint64_t available_blocks;
  std::uint64_t files;
  std::uint64_t free_files;
  std::uint32_t block_size;
  std::uint32_t max_name;
};

static_assert(sizeof(RequestHeader) == 88 && sizeof(WireAttributes) == 72 && sizeof(ReplyHeader) == 96 &&
              sizeof(WireEntry) == 336 && sizeof(WireCapacity) == 48);

struct Request : RequestHeader {
  std::string path;    // from the file system's root, with a leading slash
  std::string second;  // another path, a link's target or an attribute's name
  Bytes data;          // in the message

  // kInvalid if the lengths don't add up.
  static Result<Request> parse(Bytes message);

  bool has(std::uint32_t flag) const { return (flags & flag) != 0; }
};

// A reply, built in place: the module takes it only in one piece. It may share its buffer with the request, whose data
// is gone once anything has been appended.
class Reply {
 public:
  Reply(std::uint64_t tag, MutableBytes buffer) : header_{.tag = tag}, buffer_(buffer) {}

  ReplyHeader& header() { return header_; }
  void set_attributes(InodeNumber number, const Attributes& attributes);
  void add_entry(std::string_view name, InodeNumber number, const Attributes& attributes);
  MutableBytes add_data(std::size_t length);
  void add_data(Bytes data);
  void fail(int error_number);

  Bytes finish();

 private:
  MutableBytes extend(std::size_t length);

  ReplyHeader header_;
  MutableBytes buffer_;
  std::size_t length_ = sizeof header_;
};

struct Answer {
  Bytes message;
  std::function<void()> undo;  // if set, to be called if the caller has given up
};

}  // namespace sw::kmod
