#include "daemon/vfs/node.h"

#include <cstdlib>

#include "common/base/hash.h"
#include "common/base/random.h"

namespace sw {
namespace {

constexpr std::int64_t kRaceSeconds = 2;

// Positive as a signed number, and never 0 or the root's 1.
std::uint64_t usable_inode(std::uint64_t bits) {
  return (bits >> 1) | 2;
}

Node::Epoch next(Node::Epoch epoch) {
  return Node::Epoch{raw(epoch) + 1};
}

}  // namespace

Node::Node(NodeId id, std::uint64_t inode, const Entry& entry, Instant asked_at)
    : id_(id), inode_(inode), kind_(entry.metadata.kind), known_at_(asked_at) {
  take(entry);
}

bool Node::is(const Metadata& found) const {
  if (found.kind != kind_) return false;
  const std::lock_guard lock(mutex_);
  const Metadata& known = *metadata_;
  if (kind_ == FileKind::kDirectory) {
    // Hosts that race to make one folder overwrite each other's entry, and must all be able to go on using it.
    const bool twin = !creation_time_may_change_ && found.inode != 0 && known.inode != 0 &&
                      std::abs(found.created - known.created) <= kRaceSeconds;
    if (twin || found.inode == inode_ || id_ == kRootNode) return true;
  }
  if (!known.hard_link_id.empty()) return found.hard_link_id == known.hard_link_id;
  if (found.created != known.created && !creation_time_may_change_) return false;
  if (found.symlink_target != known.symlink_target) return false;
  if (found.inode != 0) return found.inode == inode_;
  return known.inode == 0 && found.md5 == known.md5;
}

bool Node::accept(const Entry& entry, Instant asked_at) {
  const std::lock_guard lock(mutex_);
  if (asked_at < std::max(known_at_, committed_at_)) return false;
  known_at_ = asked_at;
  const std::uint64_t before = fingerprint_;
  take(entry);
  if (fingerprint_ == before) return false;
  epoch_ = next(epoch_);
  return openers_ > 0;
}

void Node::take(const Entry& entry) {
  if (metadata_ && metadata_->created != entry.metadata.created) creation_time_may_change_ = false;
  if (kind_ == FileKind::kDirectory && entry.metadata.inode != 0) inode_ = entry.metadata.inode;
  expired_ = false;
  metadata_ = std::make_shared<const Metadata>(entry.metadata);
  size_ = kind_ == FileKind::kSymlink ? entry.metadata.symlink_target.size() : entry.content.size;
  stored_bytes_ = entry.content.stored_bytes();
  if (const std::uint64_t fingerprint = entry.content.fingerprint(); fingerprint != fingerprint_) {
    fingerprint_ = fingerprint;
    content_.reset();
    reader_.reset();
  }
  if (openers_ > 0 && !reader_ && !content_) content_ = std::make_unique<Content>(entry.content);
}

bool Node::fresh(Instant now) const {
  const std::lock_guard lock(mutex_);
  return !expired_ && now < known_at_ + kCacheLifetime;
}

void Node::expire() {
  const std::lock_guard lock(mutex_);
  expired_ = true;
}

std::shared_ptr<const Metadata> Node::metadata() const {
  const std::lock_guard lock(mutex_);
  return metadata_;
}

std::uint64_t Node::size() const {
  const std::lock_guard lock(mutex_);
  return size_locked();
}

std::uint64_t Node::size_locked() const {
  return std::max(size_, pending_.writer ? pending_.writer->end() : 0);
}

Attributes Node::report(Instant now) {
  const std::lock_guard lock(mutex_);
  kernel_size_ = size_locked();
  return {.node = id_,
          .valid_for = expired_ ? Duration::zero() : std::max(Duration::zero(), known_at_ + kCacheLifetime - now),
          .inode = inode_,
          .kind = kind_,
          .permissions = metadata_->permissions,
          .uid = metadata_->uid,
          .gid = metadata_->gid,
          .device = metadata_->device,
          .links = metadata_->links - (hidden_ && metadata_->links > 0 ? 1 : 0),
          .size = kernel_size_,
          .stored_bytes = pending_.writer ? kernel_size_ : stored_bytes_,
          .modified = pending_.modified.value_or(metadata_->modified),
          .changed = pending_.modified.value_or(metadata_->changed),
          .accessed = metadata_->accessed};
}

void Node::expect_new_creation_time() {
  const std::lock_guard lock(mutex_);
  creation_time_may_change_ = true;
}

void Node::set_hidden(bool hidden) {
  const std::lock_guard lock(mutex_);
  hidden_ = hidden;
}

void Node::lost_name(Timestamp time) {
  const std::lock_guard lock(mutex_);
  count_lost_name(time);
}

void Node::lost_hidden_name(Instant now) {
  const std::lock_guard lock(mutex_);
  committed_at_ = known_at_ = now;
  hidden_ = false;
  count_lost_name(metadata_->changed);
}

void Node::count_lost_name(Timestamp time) {
  auto changed = std::make_shared<Metadata>(*metadata_);
  changed->links -= std::min(changed->links, 1U);
  changed->changed = time;
  metadata_ = std::move(changed);
  expired_ = true;
}

bool Node::removed() const {
  return metadata()->links == 0;
}

void Node::add_opener(bool writable) {
  const std::lock_guard lock(mutex_);
  if (writable && writable_openers_++ == 0) mtime_pinned_ = false;  // no older mapping is left
  // An empty file has no list to fetch.
  if (++openers_ == 1 && size_ == 0) content_ = std::make_unique<Content>();
}

bool Node::remove_opener(bool writable) {
  const std::lock_guard lock(mutex_);
  if (writable) --writable_openers_;
  if (--openers_ > 0) return false;
  content_.reset();
  reader_.reset();
  return true;
}

bool Node::is_open() const {
  const std::lock_guard lock(mutex_);
  return openers_ > 0;
}

std::optional<Node::View> Node::view(ByteRange range, Transport& transport, ChunkCache& cache) {
  const std::lock_guard lock(mutex_);
  if (content_) reader_ = std::make_shared<FileReader>(std::move(*std::exchange(content_, nullptr)), transport, cache);
  if (!reader_) return std::nullopt;
  // The size first: what a write adds meanwhile may then be in the patches and not in the size, but never the reverse.
  View view{reader_, {}, size_locked(), epoch_, kernel_size_, kernel_epoch_ == epoch_};
  if (pending_.writer) view.patches = pending_.writer->patches(range.intersect({0, view.size}));
  return view;
}

void Node::kernel_dropped_pages(Epoch epoch) {
  const std::lock_guard lock(mutex_);
  kernel_epoch_ = std::max(kernel_epoch_, epoch);
}

void Node::distrust_kernel_pages() {
  const std::lock_guard lock(mutex_);
  epoch_ = next(epoch_);
}

Node::Pending Node::pending() const {
  const std::lock_guard lock(mutex_);
  return pending_;
}

void Node::set_pending(Pending pending, std::uint64_t kernel_wrote_to) {
  const std::lock_guard lock(mutex_);
  pending_ = std::move(pending);
  kernel_size_ = std::max(kernel_size_, kernel_wrote_to);
}

void Node::touch(Timestamp time, Instant now) {
  const std::lock_guard lock(mutex_);
  pending_.modified = time;
  pending_.modified_before = metadata_->modified;
  names_changed_at_ = now;
}

bool Node::names_changed_since(Instant then) const {
  const std::lock_guard lock(mutex_);
  return names_changed_at_ >= then;
}

void Node::begin_commit() {
  const std::lock_guard lock(mutex_);
  committed_at_ = Instant::max();
}

void Node::postpone_commit(Instant now) {
  const std::lock_guard lock(mutex_);
  committed_at_ = known_at_ = now;
  expired_ = true;
}

void Node::finish_commit(const Entry& stored, const Pending& committed, Instant now) {
  const std::lock_guard lock(mutex_);
  committed_at_ = known_at_ = now;
  take(stored);
  // A folder may have been touched again meanwhile.
  if (pending_.modified == committed.modified) pending_ = {};
}

void Node::fail_commit(const Error& cause, Instant now) {
  postpone_commit(now);
  const std::lock_guard lock(mutex_);
  if (std::exchange(pending_, {}).writer) {
    loss_ = std::make_unique<Loss>(Loss{loss_ ? loss_->count + 1 : 1, cause, false});
    epoch_ = next(epoch_);
  }
}

bool Node::committed_since(Instant then) const {
  const std::lock_guard lock(mutex_);
  return committed_at_ > then;
}

Node::Loss Node::loss() const {
  const std::lock_guard lock(mutex_);
  return loss_ ? *loss_ : Loss{};
}

void Node::loss_reported() {
  const std::lock_guard lock(mutex_);
  if (loss_) loss_->reported = true;
}

std::uint64_t inode_number(const Entry& entry, std::uint64_t parent_inode) {
  const Metadata& metadata = entry.metadata;
  if (metadata.inode != 0) return metadata.inode;
  if (!metadata.hard_link_id.empty()) return usable_inode(stable_hash(metadata.hard_link_id, {0}));
  // The parent's number stands for the rest of the path, so that renaming a folder changes nothing below it.
  return usable_inode(
      stable_hash(entry.name, {parent_inode, static_cast<std::uint64_t>(metadata.created), stable_hash(metadata.md5)}));
}

std::uint64_t new_inode_number() {
  return usable_inode(random_u64());
}

}  // namespace sw
