#include "daemon/frontend/fuse/asked.h"

#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {

telemetry::Asked asked_in(Bytes request) {
  using enum telemetry::Op;
  const fuse_in_header header = header_of(request);
  const auto plain = [&](telemetry::Op op) { return telemetry::Asked{op, header.nodeid}; };
  const auto named = [&](telemetry::Op op, std::size_t skipped = 0) {
    const std::string_view rest = as_text(request.subspan(std::min(request.size(), sizeof header + skipped)));
    return telemetry::Asked{op, header.nodeid, rest.substr(0, rest.find('\0'))};
  };
  // clang-format off
  switch (header.opcode) {
    case FUSE_READ: return {kRead, header.nodeid, {}, read_at<fuse_read_in>(request, sizeof header).size};
    case FUSE_WRITE: return {kWrite, header.nodeid, {}, read_at<fuse_write_in>(request, sizeof header).size};
    case FUSE_LOOKUP: return named(kLookup);
    case FUSE_UNLINK: return named(kUnlink);
    case FUSE_RMDIR: return named(kRmdir);
    case FUSE_SYMLINK: return named(kSymlink);
    case FUSE_MKNOD: return named(kMknod, sizeof(fuse_mknod_in));
    case FUSE_MKDIR: return named(kMkdir, sizeof(fuse_mkdir_in));
    case FUSE_CREATE: return named(kCreate, sizeof(fuse_create_in));
    case FUSE_LINK: return named(kLink, sizeof(fuse_link_in));
    case FUSE_RENAME: return named(kRename, sizeof(fuse_rename_in));
    case FUSE_RENAME2: return named(kRename, sizeof(fuse_rename2_in));
    case FUSE_GETATTR: return plain(kGetattr);
    case FUSE_SETATTR: case FUSE_FALLOCATE: return plain(kSetattr);
    case FUSE_READLINK: return plain(kReadlink);
    case FUSE_OPEN: return plain(kOpen);
    case FUSE_FLUSH: return plain(kFlush);
    case FUSE_FSYNC: case FUSE_FSYNCDIR: case FUSE_SYNCFS: return plain(kFsync);
    case FUSE_RELEASE: case FUSE_RELEASEDIR: return plain(kRelease);
    case FUSE_OPENDIR: return plain(kOpendir);
    case FUSE_READDIR: case FUSE_READDIRPLUS: return plain(kReaddir);
    case FUSE_STATFS: return plain(kStatfs);
    case FUSE_GETXATTR: case FUSE_SETXATTR: case FUSE_LISTXATTR: case FUSE_REMOVEXATTR: return plain(kXattr);
    case FUSE_GETLK: case FUSE_SETLK: case FUSE_SETLKW: return plain(kLock);
    default: return plain(kOther);
  }
  // clang-format on
}

}  // namespace sw::fuse
