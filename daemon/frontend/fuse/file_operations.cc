#include <fcntl.h>
#include <sys/uio.h>

#include <vector>

#include "common/base/log.h"
#include "daemon/frontend/fuse/connection.h"
#include "daemon/frontend/fuse/operations.h"
#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {
namespace {

// It may then wait for a page that the write holds.
constexpr Duration kTimeToStartInvalidation = std::chrono::milliseconds(10);

bool has_flags(const fuse_file_info& file, int flags) {
  return (file.flags & flags) == flags;
}
bool is_writable(const fuse_file_info& file) {
  return (file.flags & O_ACCMODE) != O_RDONLY;
}

void describe(fuse_req_t request, const OpenedFile& opened, fuse_file_info& file) {
  file.fh = raw(opened.handle);
  file.keep_cache = opened.keep_pages;
  // A flush is also what drops a process's byte-range locks.
  file.noflush = !is_writable(file) && !vfs(request).options().distributed_locks;
  // Otherwise the parts of one large append would be sent side by side, and land in any order.
  file.direct_io = has_flags(file, O_APPEND | O_DIRECT);
}

void on_open(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  Vfs& system = vfs(request);
  const Repeats::Attempt attempt = attempt_of(request, node);
  const OpenOptions opening{.writable = is_writable(*file),
                            .repeatable = attempt.repeatable,
                            .through_pages = !has_flags(*file, O_DIRECT),
                            .mappable = true,
                            .user = ::fuse_req_ctx(request)->uid};
  reply(request, system.open(NodeId{node}, opening, attempt.walk), [&](const OpenedFile& opened) {
    describe(request, opened, *file);
    if (::fuse_reply_open(request, file) != 0) system.release(NodeId{node}, opened.handle);
  });
}

void on_create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* file) {
  Vfs& system = vfs(request);
  const Repeats::Attempt attempt = attempt_of(request, parent);
  Creation creation = creation_by(request, mode);
  if (is_writable(*file)) creation.writer = caller_of(request);
  // A caller that we can't see is far more likely to be at its first attempt.
  const bool repeatable = attempt.repeatable || caller_of(request) == kUnknownCaller;
  const OpenOptions opening{
      .writable = is_writable(*file), .repeatable = repeatable, .mappable = true, .user = creation.uid};
  const IfExists if_exists = has_flags(*file, O_EXCL)    ? IfExists::kFail
                             : has_flags(*file, O_TRUNC) ? IfExists::kTruncate
                                                         : IfExists::kOpen;
  const auto created = name == kTmpfileName
                           ? system.create_unnamed(NodeId{parent}, creation, opening, attempt.walk)
                           : system.create(name_in(parent, name), creation, opening, if_exists, attempt.walk);
  reply(request, created, [&](const CreatedFile& both) {
    const auto& [attributes, opened] = both;
    describe(request, opened, *file);
    const fuse_entry_param entry = to_entry(attributes);
    const Status ready = make_ready_for(request, attributes);
    if (ready && ::fuse_reply_create(request, &entry, file) == 0) return;
    if (!ready) reply_error(request, ready.error());
    system.release(attributes.node, opened.handle);
    system.forget(attributes.node);
  });
}

void on_write(fuse_req_t request, fuse_ino_t node, const char* data, std::size_t size, off_t offset,
              fuse_file_info* file) {
  Vfs& system = vfs(request);
  const WriteKind kind = file->writepage != 0         ? WriteKind::kMappedPages
                         : has_flags(*file, O_APPEND) ? WriteKind::kAppend
                                                      : WriteKind::kAtOffset;
  const auto count = system.write(HandleId{file->fh}, static_cast<std::uint64_t>(offset), as_bytes({data, size}), kind);
  if (!count) return reply_error(request, count.error());
  // The one kind of synchronous write that the kernel does not follow with an fsync.
  if (has_flags(*file, O_APPEND | O_DIRECT | O_DSYNC)) {
    if (const Status synced = system.sync(HandleId{file->fh}); !synced) return reply_error(request, synced.error());
  }
  // An append that went elsewhere has its pages dropped. If that crossed the next read's question for the size, the
  // read would end early.
  if (has_flags(*file, O_APPEND | O_RDWR)) {
    static_cast<void>(context(request).notifier->finish_invalidations(NodeId{node}, kTimeToStartInvalidation));
  }
  ::fuse_reply_write(request, *count);
}

void on_flush(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  context(request).repeats.end_call(header_of(current_request()));
  reply_status(request, vfs(request).flush(NodeId{node}, HandleId{file->fh}, LockOwner{file->lock_owner}));
}

void on_fsync(fuse_req_t request, fuse_ino_t /*node*/, int /*data_only*/, fuse_file_info* file) {
  reply_status(request, vfs(request).sync(HandleId{file->fh}));
}

void on_fallocate(fuse_req_t request, fuse_ino_t node, int mode, off_t offset, off_t length, fuse_file_info* /*file*/) {
  if ((mode & ~(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE)) != 0) {
    return reply_error(request, {Errc::kUnsupported, "no such mode"});
  }
  const ByteRange range{static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(length)};
  const Allocation how{.hole = (mode & FALLOC_FL_PUNCH_HOLE) != 0,
                       .zero = (mode & FALLOC_FL_ZERO_RANGE) != 0,
                       .keep_size = (mode & FALLOC_FL_KEEP_SIZE) != 0};
  reply_status(request, vfs(request).allocate(NodeId{node}, range, how));
}

void on_lseek(fuse_req_t request, fuse_ino_t /*node*/, off_t offset, int whence, fuse_file_info* file) {
  const SeekTarget sought = whence == SEEK_DATA ? SeekTarget::kData : SeekTarget::kHole;
  reply(request, vfs(request).seek(HandleId{file->fh}, static_cast<std::uint64_t>(offset), sought),
        [&](std::uint64_t found) { ::fuse_reply_lseek(request, static_cast<off_t>(found)); });
}

void on_release(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  if (vfs(request).release(NodeId{node}, HandleId{file->fh})) ++context(request).lost_at_release;
  ::fuse_reply_err(request, 0);
}

}  // namespace

void answer_read(Context& context, int connection, const fuse_in_header& header, const fuse_read_in& request) {
  // Only a direct read names its owner. O_DIRECT does not tell, since such a descriptor can be mapped too.
  const auto destination =
      (request.read_flags & FUSE_READ_LOCKOWNER) != 0 ? ReadDestination::kElsewhere : ReadDestination::kPageCache;
  const auto data = context.vfs->read(HandleId{request.fh}, {request.offset, request.size}, destination);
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

void answer_syncfs(Context& context, int connection, const fuse_in_header& header) {
  const Status synced = context.vfs->sync_file_system(Vfs::MappedPages::kAlreadyWritten);
  answer_with_error(connection, header.unique, synced ? 0 : errno_for(synced.error()));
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
