#include "common/base/log.h"
#include "daemon/frontend/kmod/operations.h"

namespace sw::kmod {
namespace {

constexpr std::uint32_t kLockIsFlock = 1;
enum class LockCommand : std::uint32_t { kTry, kUnlock, kQuery };
enum class LockType : std::uint32_t { kShared = 1, kExclusive, kNone };

// A lock borrows other operations' fields. Its last byte is inclusive.
Result<FileLock> lock_in(const Request& request) {
  const std::uint64_t last = std::min(request.size, kWholeFile.end() - 1);
  const LockType type{request.uid};
  if (request.offset > last || request.mode > raw(LockCommand::kQuery) || type < LockType::kShared ||
      type > LockType::kNone) {
    return fail(Errc::kInvalid, "no such lock");
  }
  const bool flock = request.has(kLockIsFlock);
  const bool unlock = type == LockType::kNone || LockCommand{request.mode} == LockCommand::kUnlock;
  const auto owner = static_cast<std::uint64_t>(request.mtime_seconds);
  return FileLock{.family = flock ? LockFamily::kFlock : LockFamily::kFcntl,
                  .mode = unlock                      ? LockMode::kNone
                          : type == LockType::kShared ? LockMode::kShared
                                                      : LockMode::kExclusive,
                  .range = flock ? kWholeFile : ByteRange::between(request.offset, last + 1),
                  .owner = LockOwner{owner},
                  .handle = HandleId{owner << 1 | (flock ? 1 : 0)},  // one for each owner and family
                  .process = static_cast<pid_t>(request.gid)};
}

void describe(const FileLock& held, ReplyHeader& reply) {
  reply.entry_count = 1;
  reply.attributes.mode = raw(held.mode == LockMode::kShared ? LockType::kShared : LockType::kExclusive);
  reply.attributes.uid = static_cast<std::uint32_t>(held.process);
  reply.attributes.size = held.range.offset;
  reply.attributes.mtime_seconds = static_cast<std::int64_t>(held.range.end() - 1);
}

// A close looks like an unlock of everything. The module ignores errors here, so failed writes stay for the flush.
void unlock(Vfs& vfs, NodeId file, const FileLock& lock) {
  if (lock.range == kWholeFile) {
    vfs.unlock_all(file, lock.handle);
  } else {
    static_cast<void>(vfs.try_lock(file, lock));
  }
}

}  // namespace

Status on_read(Context& with, Exchange& call) {
  const Request& request = call.request;
  if (request.size > kMaxTransferSize || request.offset > kMaxFileSize) return fail(Errc::kInvalid, "no such range");
  SW_ASSIGN(const auto suspects, with.paths.suspects(request.path));
  SW_ASSIGN(const ReadReply data, with.files.read(suspects, {request.offset, request.size}));
  data.copy_to(call.reply.add_data(data.size()));
  return {};
}

Status on_write(Context& with, Exchange& call) {
  const Request& request = call.request;
  SW_TRY(with.check_writable());
  if (request.offset > kMaxWritableFileSize) return file_too_large();
  SW_ASSIGN(const auto suspects, with.paths.suspects(request.path));
  call.undo = [&with, inode = suspects.front()] { with.pusher.push(inode); };  // it has kept the old pages
  return with.files.write(suspects, request.path, request.offset, request.data);
}

Status on_flush(Context& with, Exchange& call) {
  SW_ASSIGN(const auto suspects, with.paths.suspects(call.request.path));
  return with.files.flush(suspects, call.request.path);
}

Status on_release(Context& with, Exchange& call) {
  if (const auto suspects = with.paths.suspects(call.request.path)) with.files.release(*suspects, call.request.path);
  return {};
}

Status on_lock(Context& with, Exchange& call) {
  if (!with.vfs.options().distributed_locks) {
    log::error("the module was loaded with distributed_locks=1; drop --distributed-locks=false");
    return fail(Errc::kNoLocks, "no distributed locks");
  }
  Vfs& vfs = with.vfs;
  SW_ASSIGN(const FileLock wanted, lock_in(call.request));
  SW_ASSIGN(const auto suspects, with.paths.suspects(call.request.path));
  const NodeId file = suspects.front()->id();

  if (LockCommand{call.request.mode} == LockCommand::kQuery) {
    SW_ASSIGN(const auto held, vfs.conflicting_lock(file, wanted));
    if (held) describe(*held, call.reply.header());
    return {};
  }
  if (wanted.mode == LockMode::kNone) {
    // A lock file is often removed and made anew before its holder closes it.
    const auto holds = [&](const InodePtr& inode) { return vfs.holds_lock(inode->id(), wanted); };
    if (const auto held = std::ranges::find_if(suspects, holds); held != suspects.end()) {
      unlock(vfs, (*held)->id(), wanted);
    }
    return {};
  }
  // The kernel unlocks at close only what it knows to be locked.
  const bool first = !vfs.holds_lock(file, wanted);
  SW_TRY(vfs.try_lock(file, wanted));
  if (first) call.undo = [&vfs, inode = suspects.front(), wanted] { vfs.unlock_all(inode->id(), wanted.handle); };
  return {};
}

}  // namespace sw::kmod
