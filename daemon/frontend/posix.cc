#include "daemon/frontend/posix.h"

#include <sys/xattr.h>

#include <array>
#include <cerrno>

#include "common/base/log.h"
#include "common/telemetry/requests.h"

namespace sw {
namespace {

// What programs such as cp take as the best size for one read or write.
constexpr blksize_t kPreferredIo = 128 * kKiB;

// In the order of FileKind.
constexpr std::array<mode_t, 7> kTypeBits = {S_IFREG, S_IFDIR, S_IFLNK, S_IFBLK, S_IFCHR, S_IFIFO, S_IFSOCK};

int to_errno(Errc code) {
  // clang-format off
  switch (code) {
    case Errc::kIo: case Errc::kUnavailable: case Errc::kTimedOut: case Errc::kCorrupt: case Errc::kConflict:
    case Errc::kNoChecksum: break;
    case Errc::kInterrupted: return EINTR;
    case Errc::kInvalid: return EINVAL;
    case Errc::kUnsupported: return EOPNOTSUPP;
    case Errc::kDenied: return EACCES;
    case Errc::kNotPermitted: return EPERM;
    case Errc::kBusy: return EBUSY;
    case Errc::kNotFound: return ENOENT;
    case Errc::kExists: return EEXIST;
    case Errc::kNotEmpty: return ENOTEMPTY;
    case Errc::kNotDirectory: return ENOTDIR;
    case Errc::kIsDirectory: return EISDIR;
    case Errc::kNameTooLong: return ENAMETOOLONG;
    case Errc::kBadEncoding: return EILSEQ;
    case Errc::kCrossDevice: return EXDEV;
    case Errc::kTooManyLinks: return EMLINK;
    case Errc::kStale: return ESTALE;
    case Errc::kNoAttribute: return ENODATA;
    case Errc::kNoSuchOffset: return ENXIO;
    case Errc::kOutOfRange: return ERANGE;
    case Errc::kTooLarge: return E2BIG;
    case Errc::kFileTooLarge: return EFBIG;
    case Errc::kNoSpace: return ENOSPC;
    case Errc::kQuota: return EDQUOT;
    case Errc::kReadOnly: return EROFS;
    case Errc::kWouldBlock: return EAGAIN;
    case Errc::kNoLocks: return ENOLCK;
    case Errc::kBadHandle: return EBADF;
  }
  // clang-format on
  return EIO;
}

timespec to_timespec(Timestamp time) {
  return {.tv_sec = time.seconds, .tv_nsec = time.nanoseconds};
}

}  // namespace

int errno_for(const Error& error) {
  telemetry::Request::note_failure(error);
  const int number = to_errno(error.code);
  if (number == EIO || number == EACCES) log::error("{}", error.message);
  return number;
}

XattrMode xattr_mode_of(unsigned flags) {
  if ((flags & XATTR_CREATE) != 0) return XattrMode::kCreate;
  return (flags & XATTR_REPLACE) != 0 ? XattrMode::kReplace : XattrMode::kAny;
}

FileKind kind_of(mode_t mode) {
  const auto* const found = std::ranges::find(kTypeBits, mode & S_IFMT);
  return found == kTypeBits.end() ? FileKind::kRegular : static_cast<FileKind>(found - kTypeBits.begin());
}

struct stat to_stat(const Attributes& attributes) {
  struct stat out{};
  out.st_ino = attributes.inode;
  out.st_mode = kTypeBits.at(raw(attributes.kind)) | attributes.permissions;
  out.st_nlink = attributes.links;
  out.st_uid = attributes.uid;
  out.st_gid = attributes.gid;
  out.st_rdev = attributes.device;
  out.st_size = static_cast<off_t>(attributes.size);
  out.st_blksize = kPreferredIo;
  out.st_blocks = static_cast<blkcnt_t>((attributes.stored_bytes + 511) / 512);
  out.st_atim = to_timespec(attributes.accessed);
  out.st_mtim = to_timespec(attributes.modified);
  out.st_ctim = to_timespec(attributes.changed);
  return out;
}

struct statvfs to_statvfs(const Capacity& capacity) {
  constexpr std::uint64_t kBlock = 4096;
  constexpr std::uint64_t kFreeFiles = 1U << 31;  // SeaweedFS has no such limit
  struct statvfs status{};
  status.f_bsize = status.f_frsize = kBlock;
  status.f_blocks = std::max(capacity.total_bytes, capacity.used_bytes) / kBlock;
  status.f_bfree = status.f_bavail = status.f_blocks - capacity.used_bytes / kBlock;
  status.f_files = capacity.needles + kFreeFiles;
  status.f_ffree = status.f_favail = kFreeFiles;
  status.f_namemax = kMaxNameLength;
  return status;
}

}  // namespace sw
