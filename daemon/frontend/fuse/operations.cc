#include "daemon/frontend/fuse/operations.h"

#include "common/base/log.h"
#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {
namespace {

// Reads that wait for a dead server each keep a place, so there are many. Past kCongested, the kernel reads ahead less.
constexpr unsigned kMaxBackgroundRequests = 1024;
constexpr unsigned kCongested = 48;

// What a read may take once it is no longer being retried.
constexpr Duration kMaxTransferTime = std::chrono::minutes(1);

thread_local Bytes being_processed;

void on_init(void* user_data, fuse_conn_info* connection) {
  Context& context = *static_cast<Context*>(user_data);
  context.save_init(current_request());
  // The kernel enforces ACLs. We apply the umask, since a default ACL overrides it.
  if (context.vfs->options().acls) connection->want |= FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK;
  // We know when a file's bytes have changed, and an mtime does not. Truncating at open and clearing set-uid
  // bits are left to the kernel, which then sends ordinary changes of attributes.
  connection->want &= ~static_cast<unsigned>(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ | FUSE_CAP_ATOMIC_O_TRUNC |
                                             FUSE_CAP_HANDLE_KILLPRIV);
  // The filer's listings carry attributes whether or not we pass them on, and a lookup later would cost a call.
  connection->want &= ~static_cast<unsigned>(FUSE_CAP_READDIRPLUS_AUTO);
  connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
  // FUSE_CAP_EXPLICIT_INVAL_DATA must stay off. On taking a size, the kernel zeroes the rest of the last page, which
  // may by then hold later bytes, and only its own drop of the pages undoes that.
  connection->max_write = kMaxTransferSize;
  connection->max_background = kMaxBackgroundRequests;
  connection->congestion_threshold = kCongested;
}

// The kernel sends these only after it has checked the root's permissions.
bool follows_check_of_root(const fuse_in_header& header) {
  return header.nodeid > FUSE_ROOT_ID || header.opcode == FUSE_LOOKUP || header.opcode == FUSE_OPENDIR;
}

}  // namespace

fuse_lowlevel_ops operations(const VfsOptions& options) {
  fuse_lowlevel_ops table{.init = on_init};
  add_name_operations(table);
  add_file_operations(table);
  add_attribute_operations(table, options);
  if (options.distributed_locks) add_lock_operations(table);
  return table;
}

void process(fuse_session* session, Context& context, MutableBytes request) {
  const auto pass = context.backlog.admit(request);
  if (!pass) return;
  being_processed = request;
  if (!context.kernel_has_root && follows_check_of_root(header_of(request))) context.kernel_has_root = true;
  const fuse_buf buffer{.size = request.size(), .mem = request.data()};
  ::fuse_session_process_buf(session, &buffer);
  being_processed = {};
}

Bytes current_request() {
  return being_processed;
}

Repeats::Attempt attempt_of(fuse_req_t request, fuse_ino_t end, fuse_ino_t other_end) {
  return context(request).repeats.take(header_of(current_request()), {NodeId{end}, NodeId{other_end}},
                                       vfs(request).clock().now());
}

Status make_ready_for(fuse_req_t request, const Attributes& attributes) {
  Vfs& system = vfs(request);
  if (attributes.kind != FileKind::kRegular || attributes.size_is_settled || !system.pages_in_use(attributes.node))
    return {};
  return context(request).notifier->finish_invalidations(attributes.node,
                                                         system.options().retry_time + kMaxTransferTime);
}

fuse_entry_param to_entry(const Attributes& attributes) {
  return {.ino = raw(attributes.node),
          .attr = to_stat(attributes),
          .attr_timeout = seconds(attributes.valid_for),
          .entry_timeout = seconds(attributes.name_valid_for)};
}

void reply_error(fuse_req_t request, const Error& error) {
  // A lock's wait is answered by another thread, whose request is not the one that fails.
  const fuse_in_header header = header_of(current_request());
  if (error.code == Errc::kStale && static_cast<Caller>(header.pid) == caller_of(request)) {
    log::debug("ESTALE for request {} of thread {} on node {}: {}", header.opcode, header.pid, header.nodeid,
               error.message);
    context(request).repeats.refuse(header, vfs(request).clock().now());
  }
  ::fuse_reply_err(request, errno_for(error));
}

void reply_status(fuse_req_t request, const Status& status) {
  if (status) {
    ::fuse_reply_err(request, 0);
  } else {
    reply_error(request, status.error());
  }
}

Creation creation_by(fuse_req_t request, mode_t mode) {
  const fuse_ctx& caller = *::fuse_req_ctx(request);
  return {.kind = kind_of(mode),
          .permissions = permissions_of(mode),
          .uid = caller.uid,
          .gid = caller.gid,
          .umask = permissions_of(caller.umask)};
}

}  // namespace sw::fuse
