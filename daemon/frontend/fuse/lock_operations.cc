#include <fcntl.h>
#include <sys/file.h>

#include "common/base/interrupt.h"
#include "daemon/frontend/fuse/operations.h"

namespace sw::fuse {
namespace {

FileLock from_fcntl(const fuse_file_info& file, const struct flock& lock) {
  const auto start = static_cast<std::uint64_t>(lock.l_start);
  return {.family = LockFamily::kFcntl,
          .mode = lock.l_type == F_WRLCK   ? LockMode::kExclusive
                  : lock.l_type == F_RDLCK ? LockMode::kShared
                                           : LockMode::kNone,
          .range = {start, lock.l_len == 0 ? kWholeFile.end() - start : static_cast<std::uint64_t>(lock.l_len)},
          .owner = LockOwner{file.lock_owner},
          .handle = HandleId{file.fh},
          .process = lock.l_pid};
}

struct flock to_fcntl(const std::optional<FileLock>& held) {
  struct flock lock{};
  lock.l_type = F_UNLCK;
  if (!held) return lock;
  lock.l_type = held->mode == LockMode::kExclusive ? F_WRLCK : F_RDLCK;
  lock.l_start = static_cast<off_t>(held->range.offset);
  lock.l_len = held->range.end() == kWholeFile.end() ? 0 : static_cast<off_t>(held->range.length);
  lock.l_pid = held->process;
  return lock;
}

void on_interrupt(fuse_req_t /*request*/, void* cancel) {
  static_cast<std::stop_source*>(cancel)->request_stop();
}

void set_lock(fuse_req_t request, NodeId node, const FileLock& wanted, bool wait) {
  Vfs& system = vfs(request);
  if (!wait || wanted.mode == LockMode::kNone) return reply_status(request, system.try_lock(node, wanted));

  // Unlike other calls, this one is ended by any signal. The kernel restarts it if the handler asks for that.
  const auto cancel = std::make_shared<std::stop_source>();
  const std::string bytes(as_text(current_request()));
  ::fuse_req_interrupt_func(request, on_interrupt, cancel.get());
  system.lock_when_free(node, wanted, cancel->get_token(), [request, cancel, bytes](const Status& status) {
    // Waits for an on_interrupt that is running.
    ::fuse_req_interrupt_func(request, nullptr, nullptr);
    Backlog& backlog = context(request).backlog;
    if (!backlog.collecting() || !status.failed_with(Errc::kNoLocks)) return reply_status(request, status);
    if (cancel->stop_requested()) return reply_error(request, interrupted_error());
    backlog.add(as_bytes(bytes));
    ::fuse_reply_none(request);
  });
}

void on_getlk(fuse_req_t request, fuse_ino_t node, fuse_file_info* file, struct flock* lock) {
  reply(request, vfs(request).conflicting_lock(NodeId{node}, from_fcntl(*file, *lock)), [&](const auto& held) {
    const struct flock answer = to_fcntl(held);
    ::fuse_reply_lock(request, &answer);
  });
}

void on_setlk(fuse_req_t request, fuse_ino_t node, fuse_file_info* file, struct flock* lock, int wait) {
  set_lock(request, NodeId{node}, from_fcntl(*file, *lock), wait != 0);
}

void on_flock(fuse_req_t request, fuse_ino_t node, fuse_file_info* file, int operation) {
  // The kernel's name for the owner is an address, which the next open file may have before we hear of the close.
  const FileLock wanted{.family = LockFamily::kFlock,
                        .mode = (operation & LOCK_EX) != 0   ? LockMode::kExclusive
                                : (operation & LOCK_SH) != 0 ? LockMode::kShared
                                                             : LockMode::kNone,
                        .owner = LockOwner{file->fh},
                        .handle = HandleId{file->fh}};
  set_lock(request, NodeId{node}, wanted, (operation & LOCK_NB) == 0);
}

}  // namespace

// Without these, the kernel keeps the locks of one mount itself.
void add_lock_operations(fuse_lowlevel_ops& table) {
  table.getlk = on_getlk;
  table.setlk = on_setlk;
  table.flock = on_flock;
}

}  // namespace sw::fuse
