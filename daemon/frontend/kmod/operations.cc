#include "daemon/frontend/kmod/operations.h"

#include <cerrno>

#include "common/base/log.h"
#include "common/telemetry/requests.h"
#include "daemon/frontend/posix.h"

namespace sw::kmod {
namespace {

// In the order of Operation.
constexpr std::array kHandlers = {on_lookup,  on_readdir, on_read,     on_create,   on_mkdir,    on_unlink,
                                  on_rmdir,   on_setattr, on_write,    on_flush,    on_release,  on_rename,
                                  on_getattr, on_symlink, on_readlink, on_getxattr, on_setxattr, on_listxattr,
                                  on_link,    on_mknod,   on_statfs,   on_lock};

telemetry::Asked asked_in(const Request& request) {
  using enum telemetry::Op;
  constexpr std::array<telemetry::Op, kHandlers.size()> kOps = {
      kLookup, kReaddir, kRead,    kCreate,   kMkdir, kUnlink, kRmdir, kSetattr, kWrite, kFlush,  kRelease,
      kRename, kGetattr, kSymlink, kReadlink, kXattr, kXattr,  kXattr, kLink,    kMknod, kStatfs, kLock};
  const std::uint32_t index = raw(request.operation) - 1;
  const telemetry::Op op = index < kOps.size() ? kOps.at(index) : kOther;
  return {op, 0, request.path, op == kRead ? request.size : request.data.size()};
}

// On ESTALE the kernel walks the path again, but the module looks a name up only if its directory has been pushed.
void invalidate_names(Context& with, std::string_view path, bool at_once) {
  for (const InodePtr& directory : with.paths.directories_along(path)) {
    if (at_once) {
      with.pusher.push_now(*directory);
    } else {
      with.pusher.push(directory);
    }
  }
}

int error_number(Context& with, const Request& request, const Error& error) {
  using enum Operation;
  const Operation operation = request.operation;
  telemetry::Request::note_failure(error);
  if (error.code == Errc::kInterrupted) {
    log::error("gave up on a request for {}: the cluster has not answered in time", request.path);
    return ETIMEDOUT;
  }
  if (error.code == Errc::kStale) {
    invalidate_names(with, request.path, operation != kRead);
    if (operation == kRename || operation == kLink) invalidate_names(with, request.second, true);
  }
  // These come through a descriptor.
  if (error.code == Errc::kNotFound && (operation == kRead || operation == kWrite || operation == kFlush))
    return ESTALE;
  return errno_for(error);
}

}  // namespace

Answer serve(Context& with, const Request& request, MutableBytes buffer) {
  const telemetry::Request counted(asked_in(request));
  Exchange call{request, Reply(request.tag, buffer)};
  const std::uint32_t index = raw(request.operation) - 1;
  if (index >= kHandlers.size()) {
    log::warning("the module sent operation {}, which 0.1.4 does not have", raw(request.operation));
    call.reply.fail(ENOSYS);
  } else if (const Status status = kHandlers.at(index)(with, call); !status) {
    call.reply.fail(error_number(with, request, status.error()));
  }
  log::trace("module request {}: operation {} on {}: {}", request.tag, raw(request.operation), request.path,
             call.reply.header().negated_errno);
  return {call.reply.finish(), std::move(call.undo)};
}

}  // namespace sw::kmod
