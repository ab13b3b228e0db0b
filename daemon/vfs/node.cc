#include "daemon/vfs/node.h"

#include "common/base/hash.h"

namespace sw {
namespace {

std::uint64_t stored_bytes(const Content& content) {
  if (content.remote_only) return content.size;
  std::uint64_t sum = content.inline_bytes.size();
  for (const Chunk& chunk : content.chunks) sum = std::min(content.size, sum + chunk.range.length);
  return sum;
}

}  // namespace

Node::Node(NodeId id, std::uint64_t inode, const Entry& entry, Instant asked_at)
    : id_(id), inode_(inode), kind_(entry.metadata.kind), known_at_(asked_at) {
  take(entry);
}

bool Node::is(const Metadata& found) const {
  if (found.kind != kind_) return false;
  // Hosts that race to make one folder overwrite each other's entry, and must all be able to go on using it.
  if (kind_ == FileKind::kDirectory) return true;
  const auto known = metadata();
  if (!known->hard_link_id.empty()) return found.hard_link_id == known->hard_link_id;
  if (found.created != known->created || found.symlink_target != known->symlink_target) return false;
  if (found.inode != 0) return found.inode == inode_;
  return known->inode == 0 && found.md5 == known->md5;
}

bool Node::accept(const Entry& entry, Instant asked_at) {
  const std::lock_guard lock(mutex_);
  if (asked_at < known_at_) return false;
  known_at_ = asked_at;
  const std::uint64_t before = fingerprint_;
  take(entry);
  const bool changed = fingerprint_ != before;
  if (changed) {
    epoch_ = Epoch{raw(epoch_) + 1};
    reader_.reset();
  }
  if (openers_ > 0 && !reader_) content_ = std::make_unique<Content>(entry.content);
  return changed && openers_ > 0;
}

void Node::take(const Entry& entry) {
  metadata_ = std::make_shared<const Metadata>(entry.metadata);
  size_ = kind_ == FileKind::kSymlink ? entry.metadata.symlink_target.size() : entry.content.size;
  stored_bytes_ = stored_bytes(entry.content);
  fingerprint_ = entry.content.fingerprint();
}

bool Node::fresh(Instant now) const {
  const std::lock_guard lock(mutex_);
  return now < known_at_ + kCacheLifetime;
}

std::shared_ptr<const Metadata> Node::metadata() const {
  const std::lock_guard lock(mutex_);
  return metadata_;
}

Attributes Node::report(Instant now) {
  const std::lock_guard lock(mutex_);
  reported_size_ = size_;
  return {.node = id_,
          .valid_for = std::max(Duration::zero(), known_at_ + kCacheLifetime - now),
          .inode = inode_,
          .kind = kind_,
          .permissions = metadata_->permissions,
          .uid = metadata_->uid,
          .gid = metadata_->gid,
          .device = metadata_->device,
          .links = metadata_->links,
          .size = size_,
          .stored_bytes = stored_bytes_,
          .modified = metadata_->modified,
          .changed = metadata_->changed,
          .accessed = metadata_->accessed};
}

void Node::add_opener() {
  const std::lock_guard lock(mutex_);
  ++openers_;
}

void Node::remove_opener() {
  const std::lock_guard lock(mutex_);
  if (--openers_ > 0) return;
  content_.reset();
  reader_.reset();
}

bool Node::is_open() const {
  const std::lock_guard lock(mutex_);
  return openers_ > 0;
}

std::optional<Node::View> Node::view(Transport& transport, ChunkCache& cache) {
  const std::lock_guard lock(mutex_);
  if (content_) reader_ = std::make_shared<FileReader>(std::move(*std::exchange(content_, nullptr)), transport, cache);
  if (!reader_) return std::nullopt;
  return View{reader_, size_, epoch_, reported_size_ > size_, kernel_epoch_ == epoch_};
}

void Node::kernel_dropped_pages(Epoch epoch) {
  const std::lock_guard lock(mutex_);
  kernel_epoch_ = std::max(kernel_epoch_, epoch);
}

bool Node::kernel_needs_size() {
  const std::lock_guard lock(mutex_);
  open_refused_ = !open_refused_ && reported_size_ > size_;
  return open_refused_;
}

std::uint64_t inode_number(const Entry& entry, std::uint64_t parent_inode) {
  const Metadata& metadata = entry.metadata;
  if (metadata.inode != 0) return metadata.inode;
  // The parent's number stands for the rest of the path, so that renaming a folder changes nothing below it.
  const std::uint64_t derived =
      metadata.hard_link_id.empty()
          ? stable_hash(entry.name,
                        {parent_inode, static_cast<std::uint64_t>(metadata.created), stable_hash(metadata.md5)})
          : stable_hash(metadata.hard_link_id, {0});
  return (derived >> 1) | 2;  // positive as a signed number, and never 0 or the root's 1
}

}  // namespace sw
