#include "daemon/vfs/node.h"

#include <cstdlib>
#include <tuple>

#include "client/meta/acl.h"
#include "common/base/hash.h"
#include "common/base/random.h"
#include "common/seaweed/name_encoding.h"
#include "daemon/vfs/freshness.h"

namespace sw {
namespace {

constexpr std::int64_t kRaceSeconds = 2;

constexpr std::size_t kMaxKeptInlineBytes = 4 * kKiB;

std::uint16_t name_bytes(const std::string& name, const Node::Context& context) {
  return static_cast<std::uint16_t>(2 * heap_bytes(name) +
                                    (context.store != nullptr ? kSavedNodeBytes + name.size() : 0));
}

auto shown_by_stat(const Metadata& metadata) {
  return std::tie(metadata.permissions, metadata.uid, metadata.gid, metadata.links, metadata.modified, metadata.changed,
                  metadata.accessed);
}

auto access_rules(const Metadata& metadata) {
  return std::tuple(metadata.permissions, metadata.uid, metadata.gid, acl_of(metadata, kAccessAcl));
}

auto acls(const Metadata& metadata) {
  return std::pair(acl_of(metadata, kAccessAcl), acl_of(metadata, kDefaultAcl));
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

Node::Node(NodeId id, std::uint64_t inode, FileKind kind, const std::string& name, Instant asked_at,
           const Context& context)
    : id_(id),
      filer_(context.filer),
      kernel_(context.kernel),
      inode_(inode),
      kind_(kind),
      max_kept_chunks_(static_cast<std::uint16_t>(context.max_kept_chunks)),
      name_bytes_(name_bytes(name, context)),
      validity_(asked_at),
      charge_(context.meter),
      slot_(context.store) {}

Node::Node(NodeId id, std::uint64_t inode, const Entry& entry, Instant asked_at, const Context& context)
    : Node(id, inode, entry.metadata.kind, entry.name, asked_at, context) {
  take(entry);
}

bool Node::is(const Metadata& found) const {
  if (found.kind != kind_) return false;
  const MutexLock lock(mutex_);
  const Metadata& known = *metadata_;
  if (kind_ == FileKind::kDirectory) {
    // Clients that race to make one directory overwrite each other's entry, and must all be able to go on using it.
    // That takes one that has no lock, and so gives its directory no id.
    const bool both_locked = known.identity.id != 0 && found.identity.id != 0;
    const bool twin = !both_locked && !creation_time_may_change_ && found.inode != 0 && known.inode != 0 &&
                      std::abs(found.created - known.created) <= kRaceSeconds;
    if (twin || found.inode == inode_ || id_ == kRootNode) return true;
  }
  // Answers can overtake each other, so one without a link id may be from just before the file's first link.
  if (!known.hard_link_id.empty() && !found.hard_link_id.empty()) return found.hard_link_id == known.hard_link_id;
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
  const MutexLock lock(mutex_);
  if (asked_at < validity_.asked_at() || commit_.active_since(asked_at)) return false;
  validity_.take_answer(asked_at);
  const std::uint64_t before = fingerprint_;
  const auto previous = content_;
  if (acls(entry.metadata) != acls(*metadata_)) acl_changed_ = kernel_caches_attributes_ = true;
  take(entry);
  if (fingerprint_ == before) return false;
  changed_elsewhere_ = true;
  pages_.invalidate(previous);
  return openers_ > 0;
}

bool Node::take_acl_change() {
  const MutexLock lock(mutex_);
  return std::exchange(acl_changed_, false);
}

void Node::note_answer(Instant now) {
  const MutexLock lock(mutex_);
  answered_at_ = now;
}

bool Node::may_be_overtaken(const Entry& entry, Instant asked_at) const {
  const MutexLock lock(mutex_);
  if (kind_ != FileKind::kRegular || asked_at < validity_.asked_at() || asked_at >= answered_at_) return false;
  // A commit stores the time of its write, so a later one can have an earlier ctime.
  return entry.content.size < size_ || entry.metadata.changed < metadata_->changed;
}

void Node::take(const Entry& entry) {
  if (metadata_ && metadata_->created != entry.metadata.created) creation_time_may_change_ = false;
  if (entry.metadata.inode != 0 && (kind_ == FileKind::kDirectory || (metadata_ && metadata_->inode == 0)))
    inode_ = entry.metadata.inode;
  new_file_.take_entry();
  const std::uint64_t size =
      kind_ == FileKind::kSymlink ? decode_name(entry.metadata.symlink_target).size() : entry.content.size;
  if (size != size_ || !metadata_ || shown_by_stat(*metadata_) != shown_by_stat(entry.metadata)) changed_ = true;
  const auto before = metadata_;
  set_metadata(entry.metadata);
  access_changed_ |= before && access_rules(*before) != access_rules(*metadata_);
  size_ = size;
  stored_bytes_ = entry.content.stored_bytes();
  remote_only_ = entry.content.remote_only;
  if (const std::uint64_t fingerprint = entry.content.fingerprint(); fingerprint != fingerprint_) {
    fingerprint_ = fingerprint;
    changed_ = true;
    unread_ = true;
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
  return kind_ == FileKind::kRegular && content.chunks.size() <= max_kept_chunks_ &&
         content.inline_bytes.size() <= kMaxKeptInlineBytes;
}

void Node::recount() {
  std::uint64_t bytes = kNodeBytes + name_bytes_ + heap_bytes(*metadata_);
  if (content_) bytes += sizeof(Content) + heap_bytes(*content_);
  if (reader_) bytes += reader_bytes(*content_);
  charge_.set(bytes);
}

bool Node::fresh(Instant now) const {
  const MutexLock lock(mutex_);
  return validity_.state(now) == Validity::State::kFresh;
}

bool Node::asked_since(Instant then) const {
  const MutexLock lock(mutex_);
  return validity_.asked_since(then);
}

bool Node::renew(Instant now, Instant asked_after) {
  const MutexLock lock(mutex_);
  // Nothing checks a symlink as it is followed.
  const bool watched = kind_ != FileKind::kSymlink && !can_change_silently(*metadata_);
  if (!watched || !validity_.asked_since(asked_after)) return false;
  validity_.renew(now);
  return true;
}

bool Node::invalidate(Instant now) {
  const MutexLock lock(mutex_);
  const bool was_fresh = validity_.state(now) == Validity::State::kFresh;
  validity_.invalidate(now);
  return was_fresh;
}

std::shared_ptr<const Metadata> Node::metadata() const {
  const MutexLock lock(mutex_);
  return metadata_;
}

std::uint64_t Node::size() const {
  const MutexLock lock(mutex_);
  return size_locked();
}

Version Node::version() const {
  const MutexLock lock(mutex_);
  return {metadata_->changed, fingerprint_};
}

std::uint64_t Node::size_locked() const {
  const std::uint64_t written_to = pending_.writer ? pending_.writer->end() : 0;
  if (!pending_.appended_at) return std::max(size_, written_to);
  return size_ + std::max(written_to, *pending_.appended_at) - *pending_.appended_at;
}

bool Node::appends_displaced() const {
  const MutexLock lock(mutex_);
  return appends_displaced_locked();
}

bool Node::has_contended_appends() const {
  const MutexLock lock(mutex_);
  return has_contended_appends_locked();
}

bool Node::has_contended_appends_locked() const {
  return pending_.appended_at && changed_elsewhere_;
}

bool Node::appends_displaced_locked() const {
  return pending_.appended_at.value_or(size_) != size_;
}

Attributes Node::report(Instant now) {
  const MutexLock lock(mutex_);
  const auto settled = kernel_size_.settled_size(size_locked(), now);
  const std::uint64_t size = settled.value_or(size_locked());
  const bool resized = size != kernel_size_.reported();
  const Duration time_left = validity_.time_left(now);
  // What the kernel does not cache needs no invalidation, which could cross the size. And it then asks before it reads.
  const bool may_cache = size == size_locked() && kernel_size_.smallest_possible() >= size &&
                         kernel_size_.largest_possible(now) <= size && !has_contended_appends_locked();
  kernel_caches_attributes_ |= may_cache && time_left > Duration::zero();
  kernel_size_.report(size, now);
  access_changed_ = false;
  if (resized) {
    refills_.expect_invalidation(now);  // as the kernel does for a new size
    save();
  }
  return {.node = id_,
          .valid_for = may_cache ? time_left : Duration::zero(),
          .name_valid_for = time_left,
          .inode = inode_,
          .kind = kind_,
          .permissions = metadata_->permissions,
          .uid = metadata_->uid,
          .gid = metadata_->gid,
          .device = metadata_->device,
          .links = metadata_->links - (hidden_ && metadata_->links > 0 ? 1 : 0),
          .size = size,
          .stored_bytes = pending_.writer ? size : stored_bytes_,
          .modified = pending_.modified.value_or(metadata_->modified),
          .changed = pending_.changed().value_or(metadata_->changed),
          .accessed = metadata_->accessed,
          .size_is_settled = settled.has_value()};
}

Attributes Node::report_truncated(Instant now) {
  Attributes attributes = report(now);
  const MutexLock lock(mutex_);
  attributes.size = size_locked();
  kernel_size_.set(attributes.size);
  save();
  return attributes;
}

bool Node::has_unreported_access_change() const {
  const MutexLock lock(mutex_);
  return access_changed_;
}

bool Node::begin_kernel_invalidation(Instant now) {
  const MutexLock lock(mutex_);
  const bool begun = kernel_size_.begin_invalidation(now);
  if (begun) kernel_caches_attributes_ = false;
  return begun;
}

void Node::end_kernel_invalidation(Instant now) {
  const MutexLock lock(mutex_);
  kernel_size_.end_invalidation(now);
}

bool Node::kernel_has_no_attributes() const {
  const MutexLock lock(mutex_);
  return !kernel_caches_attributes_ && !kernel_size_.being_invalidated();
}

bool Node::replies_may_cross(Instant now) const {
  const MutexLock lock(mutex_);
  return kernel_size_.replies_may_cross(now);
}

bool Node::admit(const KernelSize::ShortRead& read, Instant now) {
  const MutexLock lock(mutex_);
  return kernel_size_.admit(read, now);
}

void Node::note_close(HandleId handle) {
  const MutexLock lock(mutex_);
  kernel_size_.note_close(handle);
}

bool Node::kernel_surely_has(std::uint64_t size, Instant now) {
  const MutexLock lock(mutex_);
  return kernel_size_.smallest_possible() == size && kernel_size_.largest_possible(now) == size;
}

void Node::expect_repeated_open(std::uint64_t size, Instant now) {
  const MutexLock lock(mutex_);
  kernel_size_.expect_repeated_open(size, now);
}

void Node::note_repeated_open() {
  const MutexLock lock(mutex_);
  kernel_size_.note_repeated_open();
}

bool Node::take_change() {
  const MutexLock lock(mutex_);
  return std::exchange(changed_, false);
}

void Node::expect_new_creation_time() {
  const MutexLock lock(mutex_);
  creation_time_may_change_ = true;
  save();
}

void Node::set_hidden(bool hidden) {
  const MutexLock lock(mutex_);
  hidden_ = hidden;
  save();
}

void Node::lost_name(Timestamp time) {
  const MutexLock lock(mutex_);
  count_lost_name(time);
}

void Node::lost_hidden_name(Instant now) {
  const MutexLock lock(mutex_);
  commit_.end(now);
  validity_.take_own_change(now);
  hidden_ = false;
  count_lost_name(metadata_->changed);
}

void Node::count_lost_name(Timestamp time) {
  auto changed = std::make_shared<Metadata>(*metadata_);
  changed->links -= std::min(changed->links, 1U);
  changed->changed = time;
  metadata_ = std::move(changed);
  validity_.invalidate();
  save();
}

bool Node::removed() const {
  return metadata()->links == 0;
}

void Node::note_removal_elsewhere(Instant now) {
  const MutexLock lock(mutex_);
  removal_heard_at_ = now;
}

bool Node::is_gone() const {
  const MutexLock lock(mutex_);
  return metadata_->links == 0 || removal_heard_at_ > validity_.asked_at();
}

void Node::add_opener(bool writable) {
  const MutexLock lock(mutex_);
  if (writable && writable_openers_++ == 0) mtime_pinned_ = false;  // no older mapping is left
  // An empty file has no list to fetch. Without a fingerprint, the size is only an earlier daemon's word.
  if (++openers_ == 1 && size_ == 0 && fingerprint_ != 0) content_ = std::make_shared<const Content>();
  note_use();
}

bool Node::remove_opener(bool writable) {
  const MutexLock lock(mutex_);
  if (writable && --writable_openers_ == 0) {
    sealed_by_writer_ = false;
    pages_.stop_tracking();
  }
  if (--openers_ > 0) return false;
  if (content_ && !worth_keeping(*content_)) content_.reset();
  reader_.reset();
  recount();
  return true;
}

bool Node::is_open() const {
  const MutexLock lock(mutex_);
  return openers_ > 0;
}

bool Node::mark_read() {
  const MutexLock lock(mutex_);
  return std::exchange(unread_, false);
}

std::shared_ptr<const Content> Node::unread_content() const {
  const MutexLock lock(mutex_);
  return unread_ ? content_ : nullptr;
}

bool Node::begin_filling(Epoch epoch) {
  const MutexLock lock(mutex_);
  being_filled_ = openers_ == 1 && pending_.empty() && pages_.epoch() == epoch && kernel_size_.reported() == size_;
  return being_filled_;
}

bool Node::end_filling(Epoch epoch) {
  const MutexLock lock(mutex_);
  being_filled_ = false;
  return pages_.epoch() == epoch;
}

bool Node::being_filled() const {
  const MutexLock lock(mutex_);
  return being_filled_;
}

std::optional<Node::View> Node::view(ByteRange range, Fetcher& fetcher, ChunkCache& cache, Instant now,
                                     ReadDestination destination) {
  const MutexLock lock(mutex_);
  if (!content_) return std::nullopt;
  if (pages_.versions() != nullptr && destination == ReadDestination::kPageCache)
    pages_.versions()->make_current(range);
  if (writable_openers_ > 0 && destination == ReadDestination::kPageCache) refills_.note_read(range, now);
  if (!reader_) {
    reader_ = std::make_shared<FileReader>(content_, fetcher, cache);
    recount();
  }
  // The size first: what a write adds meanwhile may then be in the patches and not in the size, but never the reverse.
  View view{reader_,
            {},
            size_locked(),
            pages_.epoch(),
            kernel_size_.reported(),
            kernel_size_.largest_possible(now),
            pages_.state() == KernelPages::State::kCurrent,
            appends_displaced_locked()};
  if (pending_.writer) view.patches = pending_.writer->patches(range.intersect({0, view.size}));
  return view;
}

bool Node::kernel_pages_current() const {
  const MutexLock lock(mutex_);
  return pages_.state() == KernelPages::State::kCurrent;
}

void Node::kernel_dropped_pages(Epoch epoch) {
  const MutexLock lock(mutex_);
  pages_.dropped(epoch);
}

void Node::invalidate_kernel_pages() {
  const MutexLock lock(mutex_);
  pages_.invalidate();
}

void Node::track_pages() {
  const MutexLock lock(mutex_);
  pages_.start_tracking();
}

Bases Node::page_bases(ByteRange range) const {
  const MutexLock lock(mutex_);
  return pages_.versions() != nullptr ? pages_.versions()->bases(range, content_) : Bases();
}

void Node::kernel_changed_pages(ByteRange range) {
  const MutexLock lock(mutex_);
  refills_.note_no_write_under_way();
  if (pages_.versions() != nullptr) pages_.versions()->make_current(range);
}

void Node::kernel_extended_to(std::uint64_t size) {
  const MutexLock lock(mutex_);
  kernel_size_.extend_to(size);
  save();
}

void Node::note_write(std::uint64_t end, Instant now) {
  const MutexLock lock(mutex_);
  refills_.note_no_write_under_way();
  if (end > size_locked() / kMinPageSize * kMinPageSize) kernel_size_.note_write_to_last_page(now);
}

void Node::expect_page_invalidation(Instant now) {
  const MutexLock lock(mutex_);
  refills_.expect_invalidation(now);
}

void Node::confirm_page_invalidation(Instant expected_at, Instant now) {
  const MutexLock lock(mutex_);
  refills_.confirm_invalidation(kEveryByte, expected_at, now);
}

void Node::begin_page_invalidation(Instant now) {
  const MutexLock lock(mutex_);
  refills_.begin_invalidation(now);
}

void Node::end_page_invalidation(ByteRange range, Instant began_at, Instant now) {
  const MutexLock lock(mutex_);
  refills_.end_invalidation(range, began_at, now);
}

Refills::Overlap Node::refilled_part_of(ByteRange written, Instant arrived_at) const {
  const MutexLock lock(mutex_);
  return refills_.overlap(written, arrived_at);
}

Node::Epoch Node::epoch() const {
  const MutexLock lock(mutex_);
  return pages_.epoch();
}

void Node::invalidation_finished(Epoch began_in) {
  const MutexLock lock(mutex_);
  if (pages_.versions() != nullptr) pages_.versions()->dropped(began_in);
}

void Node::mark_new(Entry entry, Caller creator) {
  const MutexLock lock(mutex_);
  new_file_.create(std::move(entry), creator);
}

bool Node::is_new() const {
  const MutexLock lock(mutex_);
  return new_file_.state() != NewFile::State::kNotNew;
}

bool Node::is_being_created_by(Caller caller) const {
  const MutexLock lock(mutex_);
  return new_file_.is_being_created_by(caller);
}

void Node::no_longer_new() {
  const MutexLock lock(mutex_);
  new_file_.end();
}

std::optional<Entry> Node::take_created_entry(Instant then) {
  const MutexLock lock(mutex_);
  auto entry = new_file_.take_entry();
  return validity_.asked_since(then) ? std::move(entry) : std::nullopt;
}

Node::Pending Node::pending() const {
  const MutexLock lock(mutex_);
  return pending_;
}

void Node::set_pending(Pending pending, std::uint64_t kernel_wrote_to) {
  const MutexLock lock(mutex_);
  if (pending.held != pending_.held) {
    Metadata stored = *metadata_;
    if (pending_.held) pending_.held->take_from(stored);
    pending_.held = pending.held;
    set_metadata(std::move(stored));
  }
  const bool first = pending.from_user() != pending_.from_user();
  pending_ = std::move(pending);
  kernel_size_.extend_to(kernel_wrote_to);
  if (first) save();
}

void Node::note_seal() {
  const MutexLock lock(mutex_);
  sealed_by_writer_ = writable_openers_ > 0;
}

bool Node::is_sealed_by_writer() const {
  const MutexLock lock(mutex_);
  return sealed_by_writer_;
}

void Node::touch(NameChange change, Timestamp time, Instant now) {
  const MutexLock lock(mutex_);
  pending_.lost_a_name |= change == NameChange::kRemoved;
  pending_.modified = time;
  pending_.modified_before = metadata_->modified;
  names_changed_at_ = now;
}

bool Node::names_changed_since(Instant then) const {
  const MutexLock lock(mutex_);
  return names_changed_at_ >= then;
}

void Node::begin_commit() {
  const MutexLock lock(mutex_);
  commit_.begin();
}

void Node::postpone_commit(Instant now) {
  const MutexLock lock(mutex_);
  commit_.end(now);
  validity_.take_own_change(now);
  validity_.invalidate();
}

void Node::finish_commit(const Entry& stored, const Pending& committed, bool displaced, Instant now) {
  MutexLock lock(mutex_);
  commit_.end(now);
  validity_.take_own_change(now);
  // A directory may have been touched again meanwhile.
  if (pending_.modified == committed.modified) pending_ = {};
  const bool merged = committed.writer && !displaced && pages_.commit(*committed.writer, content_);
  if (displaced) pages_.commit_elsewhere(*committed.writer, content_);
  take(stored);
  lock.unlock();
  if (merged && kernel_ != nullptr) kernel_->invalidate_pages(id_);
}

void Node::fail_commit(const Error& cause, Instant now) {
  postpone_commit(now);
  const MutexLock lock(mutex_);
  if (std::exchange(pending_, {}).from_user()) {
    lost_writes_.add(cause);
    pages_.invalidate();
    save();
  }
}

bool Node::committed_since(Instant then) const {
  const MutexLock lock(mutex_);
  return commit_.active_since(then);
}

void Node::set_placement(std::optional<FilerPath> path) {
  const MutexLock lock(mutex_);
  placement_ = path ? std::make_unique<const FilerPath>(*std::move(path)) : nullptr;
}

std::optional<FilerPath> Node::placement() const {
  const MutexLock lock(mutex_);
  return placement_ ? std::optional(*placement_) : std::nullopt;
}

Node::SyncPoint Node::sync_point() const {
  const MutexLock lock(mutex_);
  return sync_point_;
}

void Node::set_sync_point(SyncPoint point) {
  const MutexLock lock(mutex_);
  sync_point_ = point;
}

LostWrites Node::lost_writes() const {
  const MutexLock lock(mutex_);
  return lost_writes_;
}

void Node::mark_loss_reported() {
  const MutexLock lock(mutex_);
  if (lost_writes_.mark_reported()) save();
}

std::uint64_t inode_number(const Entry& entry, std::uint64_t parent_inode) {
  const Metadata& metadata = entry.metadata;
  if (metadata.inode != 0) return metadata.inode;
  if (!metadata.hard_link_id.empty()) return usable_inode(stable_hash(metadata.hard_link_id, {0}));
  // The parent's number stands for the rest of the path, so that renaming a directory changes nothing below it.
  return usable_inode(
      stable_hash(entry.name, {parent_inode, static_cast<std::uint64_t>(metadata.created), stable_hash(metadata.md5)}));
}

std::uint64_t new_inode_number() {
  return usable_inode(random_u64());
}

}  // namespace sw
