#include <fcntl.h>
#include <sys/uio.h>

#include <vector>

#include "common/base/log.h"
#include "daemon/frontend/fuse/operations.h"

namespace sw::fuse {
namespace {

bool has_flags(const fuse_file_info& file, int flags) {
  return (file.flags & flags) == flags;
}
bool is_writable(const fuse_file_info& file) {
  return (file.flags & O_ACCMODE) != O_RDONLY;
}

void describe(fuse_req_t request, const Files::Opened& opened, fuse_file_info& file) {
  file.fh = raw(opened.handle);
  file.keep_cache = opened.keep_pages;
  // A flush is also what drops a process's byte-range locks.
  file.noflush = !is_writable(file) && !vfs(request).options.distributed_locks;
  // Otherwise the parts of one large append would be sent side by side, and land in any order.
  file.direct_io = has_flags(file, O_APPEND | O_DIRECT);
}

void on_open(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  Files& files = vfs(request).files;
  const Repeats::Attempt attempt = attempt_of(request, node);
  const WalkScope scope(attempt.walk);
  const Files::Opening opening{.writable = is_writable(*file),
                               .repeatable = attempt.repeatable,
                               .through_pages = !has_flags(*file, O_DIRECT),
                               .mappable = true,
                               .user = ::fuse_req_ctx(request)->uid};
  reply(request, files.open(NodeId{node}, opening), [&](const Files::Opened& opened) {
    describe(request, opened, *file);
    if (::fuse_reply_open(request, file) != 0) files.close(opened.handle);
  });
}

void on_create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* file) {
  Vfs& system = vfs(request);
  const WalkScope scope(attempt_of(request, parent).walk);
  Names::Creation creation = creation_by(request, mode);
  if (is_writable(*file)) creation.writer = caller_of(request);
  auto created = system.files.create({NodeId{parent}, name}, creation,
                                     {.writable = is_writable(*file), .mappable = true, .user = creation.uid});
  // Another client was first. The kernel will look again, and open that file with the usual checks.
  if (created.failed_with(Errc::kExists) && !has_flags(*file, O_EXCL))
    created = Error{Errc::kStale, created.error().message};
  reply(request, created, [&](const auto& both) {
    const auto& [attributes, opened] = both;
    describe(request, opened, *file);
    const fuse_entry_param entry = to_entry(attributes);
    if (::fuse_reply_create(request, &entry, file) == 0) return;
    system.files.close(opened.handle);
    system.tree.forget(attributes.node, 1);
  });
}

void on_write(fuse_req_t request, fuse_ino_t /*node*/, const char* data, std::size_t size, off_t offset,
              fuse_file_info* file) {
  using Kind = Files::WriteKind;
  Files& files = vfs(request).files;
  const Kind kind = file->writepage != 0         ? Kind::kMappedPages
                    : has_flags(*file, O_APPEND) ? Kind::kAppend
                                                 : Kind::kAtOffset;
  Status status = files.write(HandleId{file->fh}, static_cast<std::uint64_t>(offset), as_bytes({data, size}), kind);
  // The one kind of synchronous write that the kernel does not follow with an fsync.
  if (status && has_flags(*file, O_APPEND | O_DIRECT | O_DSYNC)) status = files.flush(HandleId{file->fh});
  if (!status) return reply_error(request, status.error());
  ::fuse_reply_write(request, size);
}

void on_flush(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  Vfs& system = vfs(request);
  const Status flushed = system.files.flush_if_writable(HandleId{file->fh});
  if (system.locks) system.locks->descriptor_closed(NodeId{node}, HandleId{file->fh}, LockOwner{file->lock_owner});
  reply_status(request, flushed);
}

void on_fsync(fuse_req_t request, fuse_ino_t /*node*/, int /*data_only*/, fuse_file_info* file) {
  reply_status(request, vfs(request).files.flush(HandleId{file->fh}));
}

void on_fallocate(fuse_req_t request, fuse_ino_t node, int mode, off_t offset, off_t length, fuse_file_info* /*file*/) {
  if ((mode & ~(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE)) != 0) {
    return reply_error(request, {Errc::kUnsupported, "no such mode"});
  }
  const ByteRange range{static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(length)};
  const AttributeEditor::Allocation how{.hole = (mode & FALLOC_FL_PUNCH_HOLE) != 0,
                                        .zero = (mode & FALLOC_FL_ZERO_RANGE) != 0,
                                        .keep_size = (mode & FALLOC_FL_KEEP_SIZE) != 0};
  reply_status(request, vfs(request).attributes.allocate(NodeId{node}, range, how));
}

void on_lseek(fuse_req_t request, fuse_ino_t /*node*/, off_t offset, int whence, fuse_file_info* file) {
  const Files::Sought sought = whence == SEEK_DATA ? Files::Sought::kData : Files::Sought::kHole;
  reply(request, vfs(request).files.seek(HandleId{file->fh}, static_cast<std::uint64_t>(offset), sought),
        [&](std::uint64_t found) { ::fuse_reply_lseek(request, static_cast<off_t>(found)); });
}

void on_release(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  vfs(request).files.closing(HandleId{file->fh});
  if (const auto& locks = vfs(request).locks) locks->handle_closed(NodeId{node}, HandleId{file->fh});
  const auto closed = vfs(request).tree.nodes().node(NodeId{node});
  const std::uint64_t losses = closed ? (*closed)->loss().count : 0;
  vfs(request).files.close(HandleId{file->fh});
  if (closed && (*closed)->loss().count != losses) ++context(request).lost_at_release;
  ::fuse_reply_err(request, 0);
}

}  // namespace

void answer_read(Context& context, int connection, const fuse_in_header& header, const fuse_read_in& request) {
  // Only a direct read names its owner. O_DIRECT does not tell, since such a descriptor can be mapped too.
  const auto destination =
      (request.read_flags & FUSE_READ_LOCKOWNER) != 0 ? Files::Destination::kElsewhere : Files::Destination::kPageCache;
  const auto data = context.vfs->files.read(HandleId{request.fh}, {request.offset, request.size}, destination);
  fuse_out_header start{.len = sizeof start, .unique = header.unique};
  thread_local std::vector<iovec> pieces;
  pieces.assign({{&start, sizeof start}});
  if (data) {
    for (const Bytes piece : data->pieces()) pieces.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
    start.len += static_cast<std::uint32_t>(data->size());
  } else {
    start.error = -errno_for(data.error());
  }
  // ENOENT is a request that was withdrawn, and ENODEV a mount that has gone.
  if (::writev(connection, pieces.data(), static_cast<int>(pieces.size())) < 0 && errno != ENOENT && errno != ENODEV) {
    log::error("{}", system_error("cannot answer a read", errno).message);
  }
}

// Two files must never share a needle, so copy_file_range is left to the kernel, which reads and writes.
void add_file_operations(fuse_lowlevel_ops& table) {
  table.open = on_open;
  table.create = on_create;
  table.write = on_write;
  table.flush = on_flush;
  table.fsync = on_fsync;
  table.fallocate = on_fallocate;
  table.lseek = on_lseek;
  table.release = on_release;
}

}  // namespace sw::fuse
