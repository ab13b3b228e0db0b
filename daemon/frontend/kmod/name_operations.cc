#include <sys/stat.h>

#include "daemon/frontend/kmod/operations.h"
#include "daemon/frontend/posix.h"

namespace sw::kmod {
namespace {

// Set by open. Without it the caller is mknod, and no release will follow.
constexpr std::uint32_t kCreateExclusive = 1;

Creation creation_by(const Request& request, FileKind kind) {
  return {.kind = kind, .permissions = permissions_of(request.mode), .uid = request.uid, .gid = request.gid};
}

// A caller that gave up leaves the module with the name as it was.
void push_if_unheard(Context& with, Exchange& call, std::vector<InodePtr> directories) {
  call.undo = [&with, directories = std::move(directories)] {
    for (const InodePtr& directory : directories) with.pusher.push(directory);
  };
}

Result<InodePtr> announce(Context& with, Exchange& call, const Paths::Slot& slot, const Attributes& made) {
  with.marks.discard(nullptr, call.request.path);
  SW_ASSIGN(InodePtr inode, with.paths.bind(slot, made));
  inode->told_size(made.size);
  inode->made_at = inode->told_at = with.vfs.clock().now();
  call.reply.set_attributes(inode->number(), made);
  push_if_unheard(with, call, {slot.directory});
  return inode;
}

Status make(Context& with, Exchange& call, const Creation& creation) {
  SW_TRY(with.check_writable());
  SW_ASSIGN(const auto slot, with.paths.slot(call.request.path));
  const auto made = with.vfs.make(slot.tree_name(), creation);
  // The module has the name as missing, and would keep it so: mkdir -p could then neither make it nor enter it.
  if (made.failed_with(Errc::kExists)) with.pusher.push_now(*slot.directory);
  SW_TRY(made);
  SW_TRY(announce(with, call, slot, *made));
  return {};
}

Status create_and_open(Context& with, Exchange& call, const Paths::Slot& slot) {
  SW_TRY(with.check_writable());
  SW_ASSIGN(const auto made,
            with.vfs.create(slot.tree_name(), creation_by(call.request, FileKind::kRegular), {.writable = true}));
  const auto inode = announce(with, call, slot, made.attributes);
  if (!inode) with.vfs.close(made.file.handle);
  SW_TRY(inode);
  with.files.created(*inode, call.request.path, made.file.handle);
  return {};
}

}  // namespace

Status on_lookup(Context& with, Exchange& call) {
  if (call.request.path == "/") return on_getattr(with, call);
  SW_ASSIGN(const auto slot, with.paths.slot(call.request.path));
  SW_ASSIGN(const auto found, with.paths.lookup(slot));
  call.reply.set_attributes(found.first->number(), found.second);
  return {};
}

Status on_readdir(Context& with, Exchange& call) {
  SW_ASSIGN(const InodePtr directory, with.target(call.request));
  Status listed = with.listings.list(directory, call.request.offset, call.reply);
  // To getdents this means a removed directory, which it shows as an empty one.
  if (listed.failed_with(Errc::kStale) && directory->node().removed())
    return fail(Errc::kNotFound, "no such directory");
  return listed;
}

Status on_create(Context& with, Exchange& call) {
  if (!call.request.has(kCreateExclusive)) return make(with, call, creation_by(call.request, FileKind::kRegular));
  SW_ASSIGN(const auto slot, with.paths.slot(call.request.path));
  Status created = create_and_open(with, call, slot);
  // The module tries this first for every open with O_CREAT, and goes on to open the file only after EEXIST.
  const bool refused = created.failed_with(Errc::kReadOnly) || created.failed_with(Errc::kQuota) ||
                       created.failed_with(Errc::kNoSpace) || created.failed_with(Errc::kDenied) ||
                       created.failed_with(Errc::kNotPermitted);
  if (refused && with.paths.lookup(slot)) return fail(Errc::kExists, "the name is taken");
  return created;
}

Status on_mkdir(Context& with, Exchange& call) {
  return make(with, call, creation_by(call.request, FileKind::kDirectory));
}

Status on_mknod(Context& with, Exchange& call) {
  Creation creation = creation_by(call.request, kind_of(call.request.mode));
  if (creation.kind == FileKind::kDirectory || creation.kind == FileKind::kSymlink) {
    return fail(Errc::kInvalid, "mknod can't make that");
  }
  creation.device = static_cast<std::uint32_t>(call.request.size);
  return make(with, call, creation);
}

Status on_symlink(Context& with, Exchange& call) {
  Creation creation = creation_by(call.request, FileKind::kSymlink);
  creation.permissions = ACCESSPERMS;
  creation.symlink_target = call.request.second;
  return make(with, call, creation);
}

Status on_link(Context& with, Exchange& call) {
  SW_TRY(with.check_writable());
  SW_ASSIGN(const InodePtr inode, with.target(call.request));
  if (inode->node().kind() == FileKind::kDirectory) return fail(Errc::kNotPermitted, "a directory has one name");
  SW_ASSIGN(const auto slot, with.paths.slot(call.request.second));
  SW_ASSIGN(const Attributes linked, with.vfs.link(inode->id(), slot.tree_name()));
  with.marks.discard(nullptr, call.request.second);
  SW_TRY(with.paths.bind(slot, linked));
  call.reply.set_attributes(inode->number(), linked);
  push_if_unheard(with, call, {slot.directory});
  return {};
}

Status on_unlink(Context& with, Exchange& call) {
  SW_TRY(with.check_writable());
  SW_ASSIGN(const auto slot, with.paths.slot(call.request.path));
  SW_ASSIGN(const InodePtr inode, with.paths.named(slot));
  // If it has been replaced, the unlink says so.
  if (inode->node().kind() == FileKind::kRegular) static_cast<void>(with.files.keep(inode));
  const Status removed = with.vfs.unlink(slot.tree_name());
  if (removed.failed_with(Errc::kNotFound)) with.pusher.push(slot.directory);
  SW_TRY(removed);
  with.paths.vacate(slot);
  push_if_unheard(with, call, {slot.directory});
  return {};
}

Status on_rmdir(Context& with, Exchange& call) {
  SW_TRY(with.check_writable());
  SW_ASSIGN(const auto slot, with.paths.slot(call.request.path));
  SW_TRY(with.vfs.remove_directory(slot.tree_name()));
  with.paths.vacate(slot);
  push_if_unheard(with, call, {slot.directory});
  return {};
}

Status on_rename(Context& with, Exchange& call) {
  SW_TRY(with.check_writable());
  SW_ASSIGN(const auto from, with.paths.slot(call.request.path));
  SW_ASSIGN(const auto to, with.paths.slot(call.request.second));
  SW_ASSIGN(const InodePtr mover, with.paths.named(from));
  // An open target would have to step aside, and other hosts could find the name missing.
  const InodePtr victim = with.paths.occupant(to);
  if (victim == mover) return {};
  if (victim) with.files.stop_reading(victim);
  SW_TRY(with.vfs.rename(from.tree_name(), to.tree_name()));
  with.marks.discard(nullptr, call.request.second);
  if (!with.paths.pushed_since(call.request.path, mover->made_at)) mover->writer_moved();
  with.paths.vacate(from);
  with.paths.bind(to, mover);
  push_if_unheard(with, call, {from.directory, to.directory});
  return {};
}

}  // namespace sw::kmod
