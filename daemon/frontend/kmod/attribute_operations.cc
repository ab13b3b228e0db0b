#include "daemon/frontend/kmod/operations.h"
#include "daemon/frontend/posix.h"

namespace sw::kmod {
namespace {

constexpr std::uint32_t kSetMode = 1;
constexpr std::uint32_t kSetUid = 2;
constexpr std::uint32_t kSetGid = 4;
constexpr std::uint32_t kSetSize = 8;
constexpr std::uint32_t kSetMtime = 16;
constexpr std::uint32_t kSetAtime = 32;
constexpr std::uint32_t kRemoveXattr = 1;

constexpr std::size_t kMaxXattrReplySize = 64 * kKiB;

// For the caller to wake and act on a reply.
constexpr Duration kSettlingTime = std::chrono::milliseconds(100);

AttributeUpdate update_in(const Request& request) {
  AttributeUpdate update;
  if (request.has(kSetMode)) update.permissions = permissions_of(request.mode);
  if (request.has(kSetUid)) update.uid = request.uid;
  if (request.has(kSetGid)) update.gid = request.gid;
  if (request.has(kSetSize)) update.size = request.size;
  if (request.has(kSetMtime)) update.modified = Timestamp{request.mtime_seconds, request.mtime_nanoseconds};
  if (request.has(kSetAtime)) update.accessed = Timestamp{request.atime_seconds, request.atime_nanoseconds};
  return update;
}

void tell(Inode& inode, const Attributes& attributes, Instant asked_at, Reply& reply) {
  inode.told_at = asked_at;
  inode.told_size(attributes.size);
  reply.set_attributes(inode.number(), attributes);
}

bool removed_here(Context& with, const NodeRef& node) {
  return node.removed() || (with.vfs.is_hidden(node) && node.links() <= 1);
}

// ENOENT fails the stat, which is right only if nothing has taken the name. Any other failure shows the cached values.
Status explain_absence(Context& with, std::string_view path, const Error& stale) {
  SW_ASSIGN(const auto slot, with.paths.slot(path));
  SW_ASSIGN(const Attributes other, with.vfs.lookup_uncached(slot.tree_name()));
  with.vfs.forget(other.node);
  return stale;
}

Status reply_text(Exchange& call, const Result<std::string>& text, std::size_t limit) {
  SW_TRY(text);
  if (text->size() > limit) return fail(Errc::kTooLarge, "the value is longer than the module takes");
  call.reply.add_data(as_bytes(*text));
  return {};
}

}  // namespace

// A reply without attributes leaves the module with its own.
Status on_getattr(Context& with, Exchange& call) {
  SW_ASSIGN(const auto suspects, with.paths.suspects(call.request.path));
  Inode& inode = *suspects.front();
  // It would turn a link count of 0 into 1, or give an earlier file's writer this one's size.
  const auto is_writing = [&](const InodePtr& earlier) {
    const Inode::Writer writer = earlier->writer();
    return writer.open && writer.end && writer.path == call.request.path;
  };
  if (removed_here(with, inode.node()) || std::any_of(suspects.begin() + 1, suspects.end(), is_writing)) return {};
  // A write could overtake the answer, which would then take the size back. Only news is worth that.
  const auto nothing_to_tell = [&] {
    return inode.writing() && inode.writer().end && inode.pushed_at.load() <= inode.told_at.load();
  };
  if (nothing_to_tell()) return {};

  const Instant asked_at = with.vfs.clock().now();
  // The module keeps the answer for 30 s, so it must not be a second old already.
  const Status current = with.vfs.revalidate(inode.node());
  if (current.failed_with(Errc::kStale)) {
    return inode.writing() ? Status() : explain_absence(with, call.request.path, current.error());
  }
  SW_TRY(current);
  if (!nothing_to_tell()) tell(inode, with.vfs.cached_attributes(inode.node()), asked_at, call.reply);
  return {};
}

Status on_setattr(Context& with, Exchange& call) {
  const Request& request = call.request;
  SW_ASSIGN(const InodePtr inode, with.target(request));
  if (request.flags == 0) return on_getattr(with, call);
  // The filer's root has no entry, so a change to it is no write.
  if (inode->id() != kRootNode || !with.vfs.options().root.is_root()) SW_TRY(with.check_writable());
  const AttributeUpdate update = update_in(request);
  if (update.size && inode->node().kind() != FileKind::kRegular) {
    return fail(inode->node().kind() == FileKind::kDirectory ? Errc::kIsDirectory : Errc::kInvalid, "that has no size");
  }

  const Instant asked_at = with.vfs.clock().now();
  inode->quiet_until = Instant::max();
  // Reads that meet the new end meanwhile are no sign of a stale size.
  if (update.size) inode->told_size(std::min(*update.size, inode->node().size()));
  const auto updated = with.vfs.set_attributes(inode->id(), update);
  inode->quiet_until = with.vfs.clock().now() + kSettlingTime;
  call.undo = [&with, inode] { with.pusher.push_with_names(inode); };
  if (!updated) inode->offered_size(inode->node().size());
  SW_TRY(updated);

  if (update.size == 0) with.marks.discard(&inode->node(), request.path);
  if (!removed_here(with, inode->node())) {
    tell(*inode, *updated, asked_at, call.reply);
  } else if (update.size) {
    inode->told_size(*update.size);
  }
  return {};
}

Status on_readlink(Context& with, Exchange& call) {
  SW_ASSIGN(const InodePtr inode, with.target(call.request));
  if (inode->node().kind() != FileKind::kSymlink) return fail(Errc::kInvalid, "that is not a link");
  return reply_text(call, with.vfs.read_link(inode->id()), kMaxPathLength);
}

Status on_getxattr(Context& with, Exchange& call) {
  SW_ASSIGN(const InodePtr inode, with.target(call.request));
  return reply_text(call, with.vfs.xattr(inode->id(), call.request.second), kMaxXattrReplySize);
}

Status on_listxattr(Context& with, Exchange& call) {
  SW_ASSIGN(const InodePtr inode, with.target(call.request));
  return reply_text(call, with.vfs.xattr_names(inode->id()), kMaxXattrReplySize);
}

Status on_setxattr(Context& with, Exchange& call) {
  const Request& request = call.request;
  SW_TRY(with.check_writable());
  SW_ASSIGN(const InodePtr inode, with.target(request));
  if (request.has(kRemoveXattr)) return with.vfs.remove_xattr(inode->id(), request.second);
  const XattrMode mode = xattr_mode_of(request.mode);
  return with.vfs.set_xattr(inode->id(), request.second, as_text(request.data), mode);
}

Status on_statfs(Context& with, Exchange& call) {
  SW_ASSIGN(const Capacity capacity, with.vfs.capacity());
  const struct statvfs status = to_statvfs(capacity);
  const WireCapacity wire{.blocks = status.f_blocks,
                          .free_blocks = status.f_bfree,
                          .available_blocks = status.f_bavail,
                          .files = status.f_files,
                          .free_files = status.f_ffree,
                          .block_size = static_cast<std::uint32_t>(status.f_bsize),
                          .max_name = static_cast<std::uint32_t>(status.f_namemax)};
  call.reply.add_data(std::as_bytes(std::span(&wire, 1)));
  return {};
}

}  // namespace sw::kmod
