#include "daemon/vfs/node.h"

#include <cstdlib>
#include <tuple>

#include "common/base/hash.h"
#include "common/base/random.h"
#include "daemon/vfs/freshness.h"

namespace sw {
namespace {

constexpr std::int64_t kRaceSeconds = 2;

constexpr std::size_t kMostKeptInlineBytes = 4 * kKiB;

Node::Epoch next(Node::Epoch epoch) {
  return Node::Epoch{raw(epoch) + 1};
}

std::uint16_t name_bytes(const std::string& name, const Node::Context& context) {
  return static_cast<std::uint16_t>(2 * heap_bytes(name) +
                                    (context.store != nullptr ? kSavedNodeBytes + name.size() : 0));
}

auto shown_by_stat(const Metadata& metadata) {
  return std::tie(metadata.permissions, metadata.uid, metadata.gid, metadata.links, metadata.modified, metadata.changed,
                  metadata.accessed);
}

Metadata metadata_of(const handover::SavedNode& saved) {
  const Timestamp modified{static_cast<std::int64_t>(saved.modified)};
  return {.kind = FileKind{saved.kind},
          .permissions = saved.permissions,
          .uid = saved.uid,
          .gid = saved.gid,
          .links = saved.links,
          .inode = saved.inode_is_stored ? saved.inode : 0,
          .created = static_cast<std::int64_t>(saved.created),
          .modified = modified,
          .changed = modified,
          .accessed = modified,
          .symlink_target = saved.symlink_target,
          .hard_link_id = saved.hard_link_id,
          .md5 = saved.md5,
          .identity = {saved.file_id, saved.upload, saved.first_needle}};
}

}  // namespace

std::optional<Timestamp> Node::Pending::changed() const {
  return held ? held->changed : modified;
}

void Node::Pending::modify(Timestamp now, const Metadata& stored) {
  modified = now;
  modified_before = stored.modified;
  if (!held) return;
  auto later = std::make_shared<HeldAttributes>(*held);
  later->changed = now;
  held = std::move(later);
}

Node::Node(NodeId id, std::uint64_t inode, const Entry& entry, Instant asked_at, const Context& context)
    : id_(id),
      filer_(context.filer),
      kernel_(context.kernel),
      inode_(inode),
      kind_(entry.metadata.kind),
      most_kept_chunks_(static_cast<std::uint16_t>(context.most_kept_chunks)),
      name_bytes_(name_bytes(entry.name, context)),
      known_at_(asked_at),
      charge_(context.meter),
      slot_(context.store) {
  take(entry);
}

Node::Node(NodeId id, const handover::SavedNode& saved, std::string_view name, const Context& context)
    : id_(id),
      filer_(context.filer),
      kernel_(context.kernel),
      inode_(saved.inode),
      kind_(FileKind{saved.kind}),
      mtime_pinned_(saved.mtime_pinned),
      most_kept_chunks_(static_cast<std::uint16_t>(context.most_kept_chunks)),
      name_bytes_(name_bytes(std::string(name), context)),
      metadata_(std::make_shared<const Metadata>(metadata_of(saved))),
      expired_at_(known_at_),
      size_(saved.size),
      stored_bytes_(saved.size),
      fingerprint_(saved.kernel_pages),
      kernel_size_(saved.uncommitted ? kLargestFile : saved.kernel_size),
      epoch_(saved.kernel_pages == 0 ? next(Epoch{}) : Epoch{}),
      looked_at_(true),
      creation_time_may_change_(saved.creation_time_may_change),
      hidden_(saved.hidden),
      charge_(context.meter),
      slot_(context.store) {
  if (saved.losses > 0 || saved.uncommitted) {
    loss_ = std::make_unique<Loss>(Loss{saved.losses + (saved.uncommitted ? 1 : 0),
                                        {Errc::kIo, "writes to this file were lost with an earlier daemon"},
                                        saved.loss_reported && !saved.uncommitted});
  }
  recount();
  save();
}

void Node::save(std::uint64_t kernel_pages) {
  if (!slot_.has_store()) return;
  const Metadata& known = *metadata_;
  handover::save(slot_, raw(id_),
                 handover::SavedNode{.kind = raw(kind_),
                                     .inode = inode_,
                                     .inode_is_stored = known.inode != 0,
                                     .created = static_cast<std::uint64_t>(known.created),
                                     .creation_time_may_change = creation_time_may_change_,
                                     .symlink_target = known.symlink_target,
                                     .hard_link_id = known.hard_link_id,
                                     .md5 = known.md5,
                                     .file_id = known.identity.id,
                                     .upload = known.identity.upload,
                                     .first_needle = known.identity.first_needle,
                                     .permissions = known.permissions,
                                     .uid = known.uid,
                                     .gid = known.gid,
                                     .links = known.links,
                                     .modified = static_cast<std::uint64_t>(known.modified.seconds),
                                     .size = size_,
                                     .hidden = hidden_,
                                     .kernel_size = kernel_size_,
                                     .kernel_pages = kernel_pages,
                                     .mtime_pinned = mtime_pinned_,
                                     .uncommitted = pending_.from_user(),
                                     .losses = loss_ ? loss_->count : 0,
                                     .loss_reported = !loss_ || loss_->reported});
}

void Node::save_with_pages() {
  const std::lock_guard lock(mutex_);
  if (kind_ == FileKind::kRegular) save(kernel_epoch_ == epoch_ && !pending_.from_user() ? fingerprint_ : 0);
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
  if (!known.identity.continues_in(found.identity)) return false;
  if (found.inode == 0) return known.inode == 0 && found.md5 == known.md5;
  if (found.inode == inode_) return true;
  // The number that we made up gives way to the filer's.
  return known.inode == 0 && found.created == known.created && filer_ != nullptr &&
         filer_->capabilities().assigns_inodes;
}

bool Node::accept(const Entry& entry, Instant asked_at) {
  const std::lock_guard lock(mutex_);
  if (asked_at < std::max(known_at_, committed_at_)) return false;
  known_at_ = asked_at;
  const std::uint64_t before = fingerprint_;
  const auto previous = content_;
  take(entry);
  if (fingerprint_ == before) return false;
  epoch_ = next(epoch_);
  if (pages_) pages_->outdate(previous, epoch_);
  return openers_ > 0;
}

void Node::take(const Entry& entry) {
  if (metadata_ && metadata_->created != entry.metadata.created) creation_time_may_change_ = false;
  if (entry.metadata.inode != 0 && (kind_ == FileKind::kDirectory || (metadata_ && metadata_->inode == 0)))
    inode_ = entry.metadata.inode;
  birth_entry_.reset();
  const std::uint64_t size = kind_ == FileKind::kSymlink ? entry.metadata.symlink_target.size() : entry.content.size;
  if (size != size_ || !metadata_ || shown_by_stat(*metadata_) != shown_by_stat(entry.metadata)) changed_ = true;
  set_metadata(entry.metadata);
  size_ = size;
  stored_bytes_ = entry.content.stored_bytes();
  if (const std::uint64_t fingerprint = entry.content.fingerprint(); fingerprint != fingerprint_) {
    fingerprint_ = fingerprint;
    changed_ = true;
    looked_at_ = false;
    content_.reset();
    reader_.reset();
  }
  if (!content_ && (openers_ > 0 || (size_ > 0 && worth_keeping(entry.content)))) {
    content_ = std::make_shared<const Content>(entry.content);
  }
  recount();
  save();
}

void Node::set_metadata(Metadata metadata) {
  if (pending_.held) pending_.held->apply_to(metadata);
  metadata_ = std::make_shared<const Metadata>(std::move(metadata));
}

bool Node::worth_keeping(const Content& content) const {
  return kind_ == FileKind::kRegular && content.chunks.size() <= most_kept_chunks_ &&
         content.inline_bytes.size() <= kMostKeptInlineBytes;
}

void Node::recount() {
  std::uint64_t bytes = kNodeBytes + name_bytes_ + heap_bytes(*metadata_);
  if (content_) bytes += sizeof(Content) + heap_bytes(*content_);
  if (reader_) bytes += reader_bytes(*content_);
  charge_.set(bytes);
}

Instant Node::fresh_until() const {
  return expired() ? Instant() : std::max(known_at_, renewed_at_) + kCacheLifetime;
}

bool Node::fresh(Instant now) const {
  const std::lock_guard lock(mutex_);
  return now < fresh_until();
}

bool Node::asked_since(Instant then) const {
  const std::lock_guard lock(mutex_);
  return !expired() && known_at_ > then;
}

bool Node::renew(Instant now, Instant asked_after) {
  const std::lock_guard lock(mutex_);
  // Nothing checks a symlink as it is followed.
  const bool watched = kind_ != FileKind::kSymlink && !can_change_silently(*metadata_);
  if (!watched || expired() || known_at_ <= asked_after) return false;
  renewed_at_ = now;
  return true;
}

bool Node::expire(Instant now) {
  const std::lock_guard lock(mutex_);
  const bool was_fresh = now < fresh_until();
  expired_at_ = std::max({expired_at_, known_at_, now});
  return was_fresh;
}

std::shared_ptr<const Metadata> Node::metadata() const {
  const std::lock_guard lock(mutex_);
  return metadata_;
}

std::uint64_t Node::size() const {
  const std::lock_guard lock(mutex_);
  return size_locked();
}

Version Node::version() const {
  const std::lock_guard lock(mutex_);
  return {metadata_->changed, fingerprint_};
}

std::uint64_t Node::size_locked() const {
  return std::max(size_, pending_.writer ? pending_.writer->end() : 0);
}

Attributes Node::report(Instant now) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t told_before = std::exchange(kernel_size_, size_locked());
  if (told_before != kernel_size_) save();
  return {.node = id_,
          .valid_for = std::max(now, fresh_until()) - now,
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
          .changed = pending_.changed().value_or(metadata_->changed),
          .accessed = metadata_->accessed};
}

bool Node::take_change() {
  const std::lock_guard lock(mutex_);
  return std::exchange(changed_, false);
}

void Node::expect_new_creation_time() {
  const std::lock_guard lock(mutex_);
  creation_time_may_change_ = true;
  save();
}

void Node::set_hidden(bool hidden) {
  const std::lock_guard lock(mutex_);
  hidden_ = hidden;
  save();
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
  expired_at_ = std::max(expired_at_, known_at_);
  save();
}

bool Node::removed() const {
  return metadata()->links == 0;
}

void Node::note_removal_elsewhere(Instant now) {
  const std::lock_guard lock(mutex_);
  removal_heard_at_ = now;
}

bool Node::is_gone() const {
  const std::lock_guard lock(mutex_);
  return metadata_->links == 0 || removal_heard_at_ > known_at_;
}

void Node::add_opener(bool writable) {
  const std::lock_guard lock(mutex_);
  if (writable && writable_openers_++ == 0) mtime_pinned_ = false;  // no older mapping is left
  // An empty file has no list to fetch. Without a fingerprint, the size is only an earlier daemon's word.
  if (++openers_ == 1 && size_ == 0 && fingerprint_ != 0) content_ = std::make_shared<const Content>();
  note_use();
}

bool Node::remove_opener(bool writable) {
  const std::lock_guard lock(mutex_);
  if (writable && --writable_openers_ == 0) {
    sealed_by_writer_ = false;
    pages_.reset();
  }
  if (--openers_ > 0) return false;
  if (content_ && !worth_keeping(*content_)) content_.reset();
  reader_.reset();
  recount();
  return true;
}

bool Node::is_open() const {
  const std::lock_guard lock(mutex_);
  return openers_ > 0;
}

bool Node::first_look() {
  const std::lock_guard lock(mutex_);
  return !std::exchange(looked_at_, true);
}

std::shared_ptr<const Content> Node::unread_content() const {
  const std::lock_guard lock(mutex_);
  return looked_at_ ? nullptr : content_;
}

bool Node::begin_filling(Epoch epoch) {
  const std::lock_guard lock(mutex_);
  being_filled_ = openers_ == 1 && pending_.empty() && epoch_ == epoch && kernel_size_ == size_;
  return being_filled_;
}

bool Node::end_filling(Epoch epoch) {
  const std::lock_guard lock(mutex_);
  being_filled_ = false;
  return epoch_ == epoch;
}

bool Node::being_filled() const {
  const std::lock_guard lock(mutex_);
  return being_filled_;
}

std::optional<Node::View> Node::view(ByteRange range, Transport& transport, ChunkCache& cache,
                                     Destination destination) {
  const std::lock_guard lock(mutex_);
  if (!content_) return std::nullopt;
  if (pages_ && destination == Destination::kPageCache) pages_->make_current(range);
  if (!reader_) {
    reader_ = std::make_shared<FileReader>(content_, transport, cache);
    recount();
  }
  // The size first: what a write adds meanwhile may then be in the patches and not in the size, but never the reverse.
  View view{reader_, {}, size_locked(), epoch_, kernel_size_, kernel_epoch_ == epoch_};
  if (pending_.writer) view.patches = pending_.writer->patches(range.intersect({0, view.size}));
  return view;
}

bool Node::kernel_pages_current() const {
  const std::lock_guard lock(mutex_);
  return kernel_epoch_ == epoch_;
}

void Node::kernel_dropped_pages(Epoch epoch) {
  const std::lock_guard lock(mutex_);
  kernel_epoch_ = std::max(kernel_epoch_, epoch);
}

void Node::distrust_kernel_pages() {
  const std::lock_guard lock(mutex_);
  epoch_ = next(epoch_);
}

void Node::track_pages() {
  const std::lock_guard lock(mutex_);
  if (!pages_) pages_ = std::make_unique<PageVersions>();
}

Bases Node::page_bases(ByteRange range) const {
  const std::lock_guard lock(mutex_);
  return pages_ ? pages_->bases(range, content_) : Bases();
}

void Node::kernel_changed_pages(ByteRange range) {
  const std::lock_guard lock(mutex_);
  if (pages_) pages_->make_current(range);
}

Node::Epoch Node::epoch() const {
  const std::lock_guard lock(mutex_);
  return epoch_;
}

void Node::drop_finished(Epoch began_in) {
  const std::lock_guard lock(mutex_);
  if (pages_) pages_->dropped(began_in);
}

void Node::born(Entry entry, Caller maker) {
  const std::lock_guard lock(mutex_);
  maker_ = maker;
  new_ = true;
  birth_entry_ = std::make_unique<Entry>(std::move(entry));
}

bool Node::is_new() const {
  const std::lock_guard lock(mutex_);
  return new_;
}

bool Node::is_being_made_by(Caller caller) const {
  const std::lock_guard lock(mutex_);
  return new_ && caller == maker_ && caller != kUnknownCaller;
}

void Node::no_longer_new() {
  const std::lock_guard lock(mutex_);
  new_ = false;
  birth_entry_.reset();
}

std::optional<Entry> Node::take_birth_entry(Instant then) {
  const std::lock_guard lock(mutex_);
  const auto entry = std::move(birth_entry_);
  if (!entry || expired() || known_at_ < then) return std::nullopt;
  return std::move(*entry);
}

Node::Pending Node::pending() const {
  const std::lock_guard lock(mutex_);
  return pending_;
}

void Node::set_pending(Pending pending, std::uint64_t kernel_wrote_to) {
  const std::lock_guard lock(mutex_);
  if (pending.held != pending_.held) {
    Metadata stored = *metadata_;
    if (pending_.held) pending_.held->take_from(stored);
    pending_.held = pending.held;
    set_metadata(std::move(stored));
  }
  const bool first = pending.from_user() != pending_.from_user();
  pending_ = std::move(pending);
  kernel_size_ = std::max(kernel_size_, kernel_wrote_to);
  if (first) save();
}

void Node::note_seal() {
  const std::lock_guard lock(mutex_);
  sealed_by_writer_ = writable_openers_ > 0;
}

bool Node::is_sealed_by_writer() const {
  const std::lock_guard lock(mutex_);
  return sealed_by_writer_;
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
  expired_at_ = committed_at_ = known_at_ = now;
}

void Node::finish_commit(const Entry& stored, const Pending& committed, Instant now) {
  std::unique_lock lock(mutex_);
  // An event that came during the commit may be of a later change.
  if (expired()) expired_at_ = now;
  committed_at_ = known_at_ = now;
  // A folder may have been touched again meanwhile.
  if (pending_.modified == committed.modified) pending_ = {};
  const auto& writer = committed.writer;
  const bool tracked = pages_ && writer && (!pages_->empty() || writer->has_bases());
  const bool merged = tracked && pages_->commit(writer->drained(), content_, next(epoch_));
  take(stored);
  if (!merged) return;
  epoch_ = next(epoch_);
  lock.unlock();
  if (kernel_ != nullptr) kernel_->drop_pages(id_);
}

void Node::fail_commit(const Error& cause, Instant now) {
  postpone_commit(now);
  const std::lock_guard lock(mutex_);
  if (std::exchange(pending_, {}).from_user()) {
    loss_ = std::make_unique<Loss>(Loss{loss_ ? loss_->count + 1 : 1, cause, false});
    epoch_ = next(epoch_);
    save();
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
  if (loss_ && !std::exchange(loss_->reported, true)) save();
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
