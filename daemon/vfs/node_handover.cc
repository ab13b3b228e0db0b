// What a node leaves for the next daemon, and how that daemon goes on from it.
#include "daemon/vfs/node.h"

namespace sw {
namespace {

Metadata metadata_of(const handover::SavedNode& saved) {
  const Timestamp modified{static_cast<std::int64_t>(saved.modified())};
  return {.kind = static_cast<FileKind>(saved.kind()),
          .permissions = static_cast<std::uint16_t>(saved.permissions()),
          .uid = saved.uid(),
          .gid = saved.gid(),
          .links = saved.links(),
          .inode = saved.inode_is_stored() ? saved.inode() : 0,
          .created = static_cast<std::int64_t>(saved.created()),
          .modified = modified,
          .changed = modified,
          .accessed = modified,
          .symlink_target = saved.symlink_target(),
          .hard_link_id = saved.hard_link_id(),
          .md5 = saved.md5(),
          .identity = {saved.file_id(), saved.upload(), saved.first_needle()}};
}

LostWrites lost_writes_of(const handover::SavedNode& saved) {
  using enum LostWrites::State;
  const Error cause{Errc::kIo, "writes to this file were lost with an earlier daemon"};
  LostWrites lost;
  if (saved.losses() > 0) lost = {saved.losses(), cause, saved.loss_reported() ? kReported : kUnreported};
  if (saved.uncommitted()) lost.add(cause);
  return lost;
}

}  // namespace

Node::Node(NodeId id, const handover::SavedNode& saved, std::string_view name, const Context& context)
    : Node(id, saved.inode(), static_cast<FileKind>(saved.kind()), std::string(name), Instant(), context) {
  const MutexLock lock(mutex_);
  mtime_pinned_ = saved.mtime_pinned();
  metadata_ = std::make_shared<const Metadata>(metadata_of(saved));
  size_ = stored_bytes_ = saved.size();
  fingerprint_ = saved.kernel_pages();
  unread_ = false;
  creation_time_may_change_ = saved.creation_time_may_change();
  hidden_ = saved.hidden();
  validity_.invalidate();
  kernel_size_.set(saved.uncommitted() ? kMaxFileSize : saved.kernel_size());
  if (saved.kernel_pages() == 0) pages_.invalidate();
  lost_writes_ = lost_writes_of(saved);
  recount();
  save();
}

void Node::save(std::uint64_t kernel_pages) {
  if (!slot_.has_store()) return;
  const Metadata& known = *metadata_;
  handover::SavedNode saved;
  saved.set_kind(raw(kind_));
  saved.set_inode(inode_);
  saved.set_inode_is_stored(known.inode != 0);
  saved.set_created(static_cast<std::uint64_t>(known.created));
  saved.set_creation_time_may_change(creation_time_may_change_);
  saved.set_symlink_target(known.symlink_target);
  saved.set_hard_link_id(known.hard_link_id);
  saved.set_md5(known.md5);
  saved.set_file_id(known.identity.id);
  saved.set_upload(known.identity.upload);
  saved.set_first_needle(known.identity.first_needle);
  saved.set_permissions(known.permissions);
  saved.set_uid(known.uid);
  saved.set_gid(known.gid);
  saved.set_links(known.links);
  saved.set_modified(static_cast<std::uint64_t>(known.modified.seconds));
  saved.set_size(size_);
  saved.set_hidden(hidden_);
  saved.set_kernel_size(kernel_size_.reported());
  saved.set_kernel_pages(kernel_pages);
  saved.set_mtime_pinned(mtime_pinned_);
  saved.set_uncommitted(pending_.from_user());
  saved.set_losses(lost_writes_.count());
  saved.set_loss_reported(lost_writes_.state() != LostWrites::State::kUnreported);
  handover::save(slot_, raw(id_), saved);
}

void Node::save_with_pages() {
  const MutexLock lock(mutex_);
  const bool current = pages_.state() == KernelPages::State::kCurrent && !pending_.from_user();
  if (kind_ == FileKind::kRegular) save(current ? fingerprint_ : 0);
}

}  // namespace sw
