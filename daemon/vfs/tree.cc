#include "daemon/vfs/tree.h"

#include <ranges>

#include "common/base/interrupt.h"

namespace sw {
namespace {

// For a file with more names, it is cheaper to have the kernel walk its path again.
constexpr std::size_t kMaxCheckedNames = 4;

// A closed file keeps a short chunk list, so that its data can be on its way while the next open is checked. With no
// such check, the list saves a question, and is worth more room.
std::size_t max_kept_chunks(Consistency consistency) {
  return consistency == Consistency::kRelaxed ? 64 : 1;
}

// How often to look whether an event has come.
constexpr Duration kEventPoll = std::chrono::milliseconds(5);

}  // namespace

Tree::Tree(Filer& filer, TransactionManager& transactions, const VfsOptions& options, const Entry& root,
           KernelCache& kernel, const Clock& clock, const handover::RestoredState& restored_state)
    : filer_(filer),
      transactions_(transactions),
      kernel_(kernel),
      clock_(clock),
      consistency_(options.consistency),
      meter_(std::make_shared<MemoryMeter>(options.memory)),
      freshness_(options.consistency),
      nodes_(options.root, root, clock.now(),
             {meter_, max_kept_chunks(options.consistency), restored_state.store, &filer, &kernel}),
      trimmer_(nodes_, *meter_, kernel) {
  nodes_.restore(restored_state);
}

Result<Attributes> Tree::lookup(NodeId parent, std::string_view name) {
  const Status valid = check_name(name);
  if (valid.failed_with(Errc::kNameTooLong)) return valid.error();
  if (!valid || is_hidden_name(name)) return Error{Errc::kNotFound, "no file can have this name"};

  const Name wanted{parent, std::string(name)};
  SW_ASSIGN(const auto lock, lock_shared(wanted));
  const Instant asked_at = clock_.now();
  auto entry = filer_.lookup(lock.path());
  if (entry.failed_with(Errc::kNotFound) && nodes_.known_since(wanted, asked_at - kNameInvalidationTime)) {
    entry = transactions_.confirm_missing(lock.path(), entry.error());
  }
  if (entry.failed_with(Errc::kNotFound)) nodes_.lose({wanted, lock.path()}, asked_at);
  SW_TRY(entry);
  return adopt(parent, *entry, asked_at);
}

Result<NodeId> Tree::resolve(std::string_view relative_path) {
  NodeId at = kRootNode;
  nodes_.hold(at);
  for (const auto part : std::views::split(relative_path, '/')) {
    const auto found = lookup(at, std::string_view(part.begin(), part.end()));
    forget(at, 1);
    SW_TRY(found);
    at = found->node;
  }
  return at;
}

Result<Attributes> Tree::adopt(NodeId parent, const Entry& entry, Instant asked_at) {
  // If another client has just made this link, we may know the file under a name of which we have not heard that.
  if (const std::string& link = entry.metadata.hard_link_id; !link.empty() && !nodes_.linked(link)) {
    for (const auto& known : nodes_.numbered(entry.metadata.inode)) static_cast<void>(refresh(*known));
  }
  SW_ASSIGN(const auto node, nodes_.bind(parent, entry, asked_at));
  if (node->is(entry.metadata)) accept(*node, entry, asked_at, Answer::kUnlocked);
  node->note_use();
  make_room();

  const Instant now = clock_.now();
  if (freshness_.changed_since(entry.name, asked_at)) node->invalidate(now);
  const bool watched = renew(*node, now);
  Attributes attributes = node->report(now);
  attributes.name_valid_for = name_lifetime(attributes, watched);
  return attributes;
}

Duration Tree::name_lifetime(const Attributes& attributes, bool watched) const {
  // The kernel follows a symlink, and opens a FIFO or a device, without a request in which we could check the name.
  const bool checked_in_use = attributes.kind == FileKind::kRegular || attributes.kind == FileKind::kDirectory;
  if (!checked_in_use && consistency_ != Consistency::kRelaxed) return Duration::zero();
  const Duration left = attributes.name_valid_for;
  return watched && left > Duration::zero() ? freshness_.watched_lifetime() : left;
}

// With a margin for the time that a reply takes to reach the kernel.
Instant Tree::oldest_cached_name(Instant now) const {
  return now - freshness_.watched_lifetime() - kCacheLifetime;
}

bool Tree::kernel_may_have(const Name& name) const {
  return nodes_.known_since(name, oldest_cached_name(clock_.now()));
}

Error Tree::check_miss(const Name& name, const Walk& walk, Error miss) {
  if (walk.ends[0] != name.parent || !check_name(name.text) || is_hidden_name(name.text)) return miss;
  const Instant since = std::max(walk.ended_at - kNameInvalidationTime, walk.restarted_at.value_or(Instant::min()));
  const auto former = nodes_.former_path(name.parent, since);
  if (!former) return explain_failure_in(name.parent, std::move(miss));
  const auto entry = filer_.lookup(former->child(name.text));
  return entry ? fail(Errc::kStale, "another client has replaced {}", *former) : entry.error();
}

Error Tree::explain_failure_in(NodeId directory, Error failure) {
  while (failure.code == Errc::kStale) {
    const auto lost = nodes_.lost_ancestor(directory);
    if (lost && lost->is_gone()) return fail(Errc::kNotFound, "the directory has been removed");
    if (!lost || !nodes_.former_path(directory, clock_.now() - kNameInvalidationTime)) break;
    if (const Status waited = interruptible_sleep(kEventPoll); !waited) return waited.error();
  }
  return failure;
}

Status Tree::check_walk(NodeId id) const {
  const Walk* const walk = WalkScope::unconfirmed(id);
  if (walk == nullptr) return {};
  // The loss of a hard link that the repeat has not used is no reason to fail the call.
  if (walk->restarted_at && nodes_.found_since(id, *walk->restarted_at)) return {};
  const Instant since = std::max(oldest_cached_name(walk->ended_at), walk->restarted_at.value_or(Instant::min()));
  if (nodes_.lost_name_since(id, since)) return fail(Errc::kStale, "another client has moved a part of the path");
  return {};
}

// For a node that the filer has just shown in its place.
Status Tree::confirm_walk(Node& node) {
  const Walk* const walk = WalkScope::unconfirmed(node.id());
  if (walk == nullptr) return {};
  const std::size_t names = nodes_.name_count(node.id());
  if (names > kMaxCheckedNames && !walk->restarted_at) return fail(Errc::kStale, "the file has many names");
  if (names > 1 && names <= kMaxCheckedNames) SW_TRY(check_other_names(node));
  SW_TRY(check_walk(node.id()));
  WalkScope::confirm(node.id());
  return {};
}

// The kernel does not say which name of a hard-linked file it has used.
Status Tree::check_other_names(Node& node) {
  std::vector<Name> others = nodes_.names(node.id());
  if (const auto checked = nodes_.location(node.id())) std::erase(others, checked->name);
  for (const Name& name : others) {
    const auto lock = lock_shared(name);
    const auto entry = lock ? entry_at(name, lock->path(), &node) : lock.error();
    if (!entry && !entry.failed_with(Errc::kStale)) return entry.error();
    if (!nodes_.named(name)) kernel_.take_back_name(name.parent, name.text);
  }
  return {};
}

// Events find a node only by its names.
bool Tree::renew(Node& node, Instant now) {
  return nodes_.is_named_from_root(node.id()) && node.renew(now, freshness_.holds_if_asked_after(now));
}

bool Tree::trusts(Node& node) {
  const Instant now = clock_.now();
  return renew(node, now) || node.fresh(now);
}

bool Tree::must_check_at_open(Node& node) {
  // The lock waits out an unlink or a rename here that has not seen the file open.
  return consistency_ != Consistency::kRelaxed || !lock_shared(node.id()) || !trusts(node);
}

Result<Attributes> Tree::attributes(NodeId id) {
  // To clear a set-id bit, the kernel asks for the mode and then sets all of it, which must not undo a chmod.
  if (const auto known = nodes_.node(id); known && (*known)->metadata()->privileges() != 0) invalidate(id);
  SW_ASSIGN(const auto node, current(id));
  return node->report(clock_.now());
}

Result<std::shared_ptr<const Metadata>> Tree::metadata(NodeId id) {
  SW_ASSIGN(const auto node, current(id));
  return node->metadata();
}

Result<std::shared_ptr<Node>> Tree::current(NodeId id) {
  SW_ASSIGN(auto node, nodes_.node(id));
  node->note_use();
  if (trusts(*node)) return node;
  const auto refreshed = refresh(*node);
  // fstat must go on working for something that was removed while open.
  if (refreshed || (refreshed.failed_with(Errc::kStale) && (node->is_open() || node->removed()))) return node;
  return refreshed.error();
}

Result<PathLocks::Lock> Tree::refresh(Node& node) {
  for (bool asked_again = false;;) {
    NodeTable::Location location;
    SW_ASSIGN(auto lock, locks_.lock_shared([&]() -> Result<std::vector<FilerPath>> {
      SW_ASSIGN(location, nodes_.location(node.id()));
      return std::vector{location.path};
    }));
    const Instant asked_at = clock_.now();
    const auto known = node.metadata();
    const auto entry = location.path.is_root() ? Entry{.metadata = *known} : filer_.lookup(location.path);
    if (entry && node.is(entry->metadata)) {
      if (!accept(node, *entry, asked_at, Answer::kUnlocked)) continue;
      if (!node.pending().from_user()) SW_TRY(confirm_walk(node));
      return lock;
    }
    if (!entry && !entry.failed_with(Errc::kNotFound)) return entry.error();
    // A change can give a file the number that it is known by, which an earlier answer lacks.
    const bool overtaken = node.committed_since(asked_at) || node.metadata() != known;
    if (entry && overtaken && !std::exchange(asked_again, true)) continue;
    if (node.id() == kRootNode) return fail(Errc::kStale, "the mounted directory {} has been removed", location.path);
    // The kernel could otherwise still reach the node by that name, once it has been found under another.
    if (nodes_.rule_out(node.id(), location, asked_at))
      kernel_.take_back_name(location.name.parent, location.name.text);
  }
}

Result<PathLocks::Lock> Tree::lock_to_confirm(Node& node) {
  // Checking a walk against several names takes their locks.
  if (WalkScope::unconfirmed(node.id()) != nullptr && nodes_.name_count(node.id()) > 1) SW_TRY(refresh(node));
  return lock_shared(node.id());
}

Result<Entry> Tree::confirm(Node& node, const FilerPath& path) {
  if (path.is_root()) return Entry{.metadata = *node.metadata()};
  const Instant asked_at = clock_.now();
  SW_ASSIGN(auto entry, find_entry(filer_, path));
  if (!entry || !node.is(entry->metadata)) return fail(Errc::kStale, "another client has moved or removed {}", path);
  accept(node, *entry, asked_at);
  if (!node.pending().from_user()) {
    SW_TRY(check_walk(node.id()));
    WalkScope::confirm(node.id());
  }
  return *std::move(entry);
}

Status Tree::confirm_directory(const Name& name) {
  const Instant discovered_at = nodes_.discovered_at(name);
  if (name.parent == kRootNode || discovered_at == Instant::min()) return {};
  SW_ASSIGN(const auto directory, nodes_.node(name.parent));
  const auto location = nodes_.location(name.parent);
  if (!location || directory->asked_since(discovered_at)) return {};
  const Instant asked_at = clock_.now();
  SW_ASSIGN(const auto entry, find_entry(filer_, location->path));
  if (entry && !directory->is(entry->metadata)) {
    SW_TRY(refresh(*directory));
  } else if (entry) {
    accept(*directory, *entry, asked_at, Answer::kUnlocked);
  }
  return {};
}

Status Tree::confirm_directory_of(NodeId id) {
  if (WalkScope::unconfirmed(id) == nullptr) return {};
  const auto location = nodes_.location(id);
  return location ? confirm_directory(location->name) : Status();
}

Status Tree::revalidate(Node& node) {
  const Instant asked_at = clock_.now();
  SW_TRY(refresh(node));
  if (!node.committed_since(asked_at)) return {};
  SW_ASSIGN(const auto lock, lock_interruptibly(node.write_mutex()));
  SW_TRY(refresh(node));
  return {};
}

Status Tree::check_at_open(Node& node) {
  SW_TRY(revalidate(node));
  return confirm_walk(node);
}

void Tree::invalidate_changed_attributes(Node& node) {
  const MutexLock lock(dropping_attributes_.of(raw(node.id())).mutex);
  if (node.take_change()) kernel_.invalidate_attributes(node.id());
}

void Tree::await_kernel_invalidation(Node& node) {
  invalidate_changed_attributes(node);
  await_page_invalidations(node);
}

bool Tree::await_page_invalidations(Node& node) {
  // A change shows in the node a moment before its drop is asked for, and pages_in_use() waits that out.
  static_cast<void>(pages_in_use(node.id()));
  return kernel_.await_page_invalidations(node.id());
}

bool Tree::pages_in_use(NodeId id) {
  const auto node = nodes_.node(id);
  const MutexLock lock(dropping_pages_.of(raw(id)).mutex);
  return node && (*node)->is_open();
}

void Tree::invalidate(NodeId id) {
  if (const auto node = nodes_.node(id)) (*node)->invalidate(clock_.now());
}

void Tree::kernel_missed_change(NodeId id, bool of_bytes) {
  const auto node = nodes_.node(id);
  if (!node) return;
  kernel_.invalidate_attributes(id);
  if (of_bytes && (*node)->kind() == FileKind::kRegular) invalidate_wrong_pages(**node);
}

void Tree::invalidate_wrong_pages(Node& node) {
  const MutexLock lock(dropping_pages_.of(raw(node.id())).mutex);
  node.invalidate_kernel_pages();
  kernel_.invalidate_pages(node.id());
}

Result<std::optional<Entry>> Tree::entry_at(const Name& name, const FilerPath& path, Node* expected) {
  const Instant asked_at = clock_.now();
  SW_ASSIGN(auto entry, find_entry(filer_, path));
  if (entry && expected != nullptr && expected->is(entry->metadata)) {
    accept(*expected, *entry, asked_at);
    return entry;
  }
  nodes_.lose({name, path}, asked_at);
  if (entry) return fail(Errc::kStale, "another client has just put something at {}", path);
  return std::optional<Entry>();
}

Result<PathLocks::Lock> Tree::lock_shared(NodeId id) {
  return locks_.lock_shared([&]() -> Result<std::vector<FilerPath>> {
    SW_ASSIGN(auto location, nodes_.location(id));
    return std::vector{std::move(location.path)};
  });
}

Result<PathLocks::Lock> Tree::lock_shared(const Name& name) {
  return locks_.lock_shared([&] { return paths_of({name}); });
}

Result<PathLocks::Lock> Tree::lock_exclusive(const std::vector<Name>& names) {
  return locks_.lock_exclusive([&] { return paths_of(names); });
}

Result<std::vector<FilerPath>> Tree::paths_of(const std::vector<Name>& names) const {
  std::vector<FilerPath> paths;
  for (const Name& name : names) {
    SW_ASSIGN(const auto directory, nodes_.location(name.parent));
    SW_TRY(check_walk(name.parent));
    paths.push_back(directory.path.child(name.text));
  }
  return paths;
}

bool Tree::accept(Node& node, const Entry& entry, Instant asked_at, Answer answer) {
  if (!entry.metadata.hard_link_id.empty()) nodes_.note_hard_link(node.id(), entry.metadata.hard_link_id);
  const std::uint64_t inode = node.inode();
  {
    const MutexLock lock(dropping_pages_.of(raw(node.id())).mutex);
    if (answer == Answer::kUnlocked && node.may_be_overtaken(entry, asked_at)) return false;
    if (node.accept(entry, asked_at)) kernel_.invalidate_pages(node.id());
    node.note_answer(clock_.now());
  }
  if (node.take_acl_change()) kernel_.invalidate_attributes(node.id());
  if (node.inode() != inode) nodes_.renumber(node.id());
  return true;
}

}  // namespace sw
