#include "daemon/vfs/names.h"

#include "client/meta/acl.h"
#include "client/meta/odd_keys.h"
#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/retry.h"

namespace sw {
namespace {

constexpr std::uint16_t kSetGid = 02000;
constexpr std::uint16_t kSticky = 01000;
constexpr std::uint32_t kMaxLinks = 65000;

// For a name that other hosts keep changing. Each attempt follows the last so closely that the lock is seldom lost.
constexpr int kMaxAttempts = 100;

// The filer compares whole seconds, and other hosts' clocks differ a little.
constexpr std::int64_t kClockMarginSeconds = 2;

Status check_new_name(std::string_view name) {
  SW_TRY(check_name(name));
  if (is_hidden_name(name)) return fail(Errc::kInvalid, "names that start with {} are reserved", kHiddenPrefix);
  return {};
}

// As `weed mount` makes them.
std::string new_hard_link_id() {
  std::string id(16, '\0');
  fill_random(std::as_writable_bytes(std::span(id)));
  return id + '\x01';
}

void give_identity(Metadata& metadata, bool locked) {
  metadata.inode = new_inode_number();
  if (metadata.kind == FileKind::kRegular) metadata.identity = FileIdentity::for_new_file();
  if (metadata.kind == FileKind::kDirectory && locked) metadata.identity = FileIdentity::for_new_directory();
}

Committer::Edit renamed_to(const FilerPath& path) {
  return [path](Metadata& metadata) -> Status {
    Moves::note_new_name(metadata, path);
    return {};
  };
}

Committer::Edit displaced_from(std::optional<FilerPath> origin) {
  return [origin = std::move(origin)](Metadata& metadata) -> Status {
    metadata.displaced_from = origin;
    return {};
  };
}

// The other links show a new ctime, and an open file needs its inode number stored to be recognised once hidden.
bool needs_commit_before_unlink(const Node& node, const Metadata& file) {
  return file.links > 1 || (node.is_open() && (file.inode == 0 || file.displaced_from));
}

// Whether two entries with one inode number are one object, however that has changed. An upload keeps a file's number.
bool is_marked_as(const Metadata& known, const Metadata& found) {
  if (!known.hard_link_id.empty() && found.hard_link_id == known.hard_link_id) return true;
  if (known.kind != FileKind::kRegular) return known.inode != 0 && found.kind == known.kind;
  return known.identity.id != 0 && found.identity.id == known.identity.id;
}

Error missing(const FilerPath& path) {
  return fail(Errc::kNotFound, "{} does not exist", path);
}

// The filer finds a remote file's bytes by its path, so under any other name they would be lost.
Status check_fetched(const Entry& entry) {
  return entry.content.remote_only ? fail(Errc::kWouldBlock, "{} is only in remote storage", entry.name) : Status();
}

// To fetch a whole tree could take days, with no sign of progress. On EXDEV, mv copies it.
Status check_fetched_in_tree(const Entry& entry) {
  const Status fetched = check_fetched(entry);
  return fetched ? fetched : Error{Errc::kCrossDevice, fetched.error().message};
}

}  // namespace

// The node that has a name, if any, kept in the table meanwhile.
struct Names::Occupant {
  std::shared_ptr<Node> node;
  std::shared_ptr<void> reference;
};

// A change that fails may have been made all the same, and no event tells us of our own.
class Names::InvalidateUnlessDone {
 public:
  InvalidateUnlessDone(const std::shared_ptr<Node>& node, const Clock& clock) : node_(node.get()), clock_(clock) {}
  InvalidateUnlessDone(const InvalidateUnlessDone&) = delete;
  InvalidateUnlessDone& operator=(const InvalidateUnlessDone&) = delete;
  ~InvalidateUnlessDone() {
    if (node_ != nullptr) node_->invalidate(clock_.now());
  }

  void done() { node_ = nullptr; }

 private:
  Node* node_;
  const Clock& clock_;
};

// Only the kernel can tell whether the caller may remove a name from such a directory, and it goes by what it has seen.
bool Names::is_sticky(NodeId id) {
  const auto directory = tree_.nodes().node(id);
  return !directory || ((*directory)->metadata()->permissions & kSticky) != 0;
}

Result<Names::Occupant> Names::occupant_of(const Name& name) {
  auto node = tree_.nodes().named(name);
  const bool unseen = !node && WalkScope::names_are_bound();
  if (node) {
    tree_.nodes().hold(node->id());
  } else {
    const auto found = tree_.lookup(name.parent, name.text);
    if (found.failed_with(Errc::kNotFound)) return Occupant{};
    SW_TRY(found);
    SW_ASSIGN(node, tree_.nodes().node(found->node));
  }
  Occupant occupant{node, {nullptr, [this, id = node->id()](void* /*nothing*/) { tree_.forget(id, 1); }}};
  SW_TRY(tree_.confirm_directory(name));
  if (unseen && is_sticky(name.parent)) return fail(Errc::kStale, "another client has just made {}", name.text);
  return occupant;
}

// Nothing if the name is free, and kWouldBlock if it has another occupant than expected.
Result<std::optional<Entry>> Names::read_occupant(const Name& name, const FilerPath& path, Node* expected) {
  auto entry = tree_.entry_at(name, path, expected);
  if (entry.failed_with(Errc::kStale)) return Error{Errc::kWouldBlock, entry.error().message};
  return entry;
}

// A call acts on whatever has the name by the time that it has the lock. The kernel would repeat it for that, but only
// once. In a sticky directory it is left to the kernel all the same, which must check the newcomer's owner.
Status Names::with_current_occupants(std::initializer_list<NodeId> directories,
                                     const std::function<Status()>& attempt) {
  for (int attempts = 1;; ++attempts) {
    Status status = attempt();
    if (!status.failed_with(Errc::kWouldBlock)) return status;
    if (attempts == kMaxAttempts || std::ranges::any_of(directories, [this](NodeId id) { return is_sticky(id); })) {
      return Error{Errc::kStale, status.error().message};
    }
  }
}

// So that the kernel's repeat finds the directory where it is now. Not for a thread that has a transaction.
Error Names::follow_if_moved(Node& directory, const Error& failure) {
  if (failure.code == Errc::kStale) static_cast<void>(tree_.refresh(directory));
  return failure;
}

// It can take long, so it comes before any lock. check_fetched() sends a call back here if the node was out of date.
Status Names::fetch_if_remote(const Node& node) {
  if (!node.is_remote_only()) return {};
  SW_ASSIGN(const auto location, tree_.nodes().location(node.id()));
  return filer_.fetch_remote(location.path);
}

Result<Attributes> Names::create(const Name& name, const Creation& creation) {
  SW_TRY(check_new_name(name.text));
  if (!is_utf8(creation.symlink_target)) return fail(Errc::kBadEncoding, "a link's target must be UTF-8");
  SW_TRY(space_.check_quota());

  SW_ASSIGN(const auto lock, tree_.lock_shared(name));
  SW_ASSIGN(const auto parent, tree_.nodes().node(name.parent));
  SW_TRY(moves_.finish_pending(lock.path()));
  const Instant asked_at = clock_.now();
  auto stored = insert_new(*parent, lock.path(), creation);
  if (!stored) return follow_if_moved(*parent, stored.error());
  committer_.touch(name.parent, Node::NameChange::kAdded);
  // Whatever had the name before is gone, even a directory that was made a moment ago.
  tree_.nodes().unbind(name, clock_.now());
  SW_ASSIGN(const Attributes attributes, tree_.adopt(name.parent, *stored, clock_.now()));
  SW_ASSIGN(const auto node, tree_.nodes().node(attributes.node));
  tree_.nodes().mark_created(node->id(), name);
  if (tree_.freshness().changed_since(name.text, asked_at)) node->invalidate(clock_.now());
  if (creation.writer) node->mark_new(*std::move(stored), *creation.writer);
  return attributes;
}

Result<Entry> Names::new_entry(const FilerPath& path, const Creation& creation, const Metadata& parent) const {
  const Timestamp now = Timestamp::of(clock_.wall_time());
  const bool is_directory = creation.kind == FileKind::kDirectory;
  Metadata wanted{.kind = creation.kind,
                  .permissions = creation.permissions,
                  .uid = creation.uid,
                  .gid = creation.gid,
                  .device = creation.device,
                  .created = now.seconds,
                  .modified = now,
                  .changed = now,
                  .accessed = now,
                  .symlink_target = creation.symlink_target,
                  .ttl = is_directory ? std::chrono::seconds() : options_.ttl};
  if (creation.kind != FileKind::kSymlink) wanted.permissions &= ~options_.umask;
  if ((parent.permissions & kSetGid) != 0) {
    wanted.gid = parent.gid;
    if (is_directory) wanted.permissions |= kSetGid;
  }
  if (options_.acls) SW_TRY(inherit_acl(wanted, parent, creation.umask));
  return Entry{.name = std::string(path.name()), .metadata = std::move(wanted)};
}

Result<Entry> Names::insert_new(Node& directory, const FilerPath& path, const Creation& creation) {
  Step step{Transaction(transactions_)};
  SW_TRY(step.transaction.lock_directory(path.parent()));
  SW_TRY(step.transaction.exclude_v1_creates(path));

  return step.transaction.run([&]() -> Result<Entry> {
    // The filer would store an entry under a directory that is gone.
    const bool trusted = creation.kind == FileKind::kRegular && !path.parent().is_root() && tree_.trusts(directory) &&
                         directory.asked_since(step.transaction.locked_since(path.parent()));
    if (!trusted) SW_TRY(tree_.confirm(directory, path.parent()));
    const auto inherited = directory.metadata();
    SW_ASSIGN(const Entry entry, new_entry(path, creation, *inherited));
    return trusted ? insert_checking(step, directory, *inherited, path, entry) : insert(step, path, entry);
  });
}

// For what the lock does not rule out, this checks the directory during the insert rather than before, and takes the
// entry out again if that was wrong.
Result<Entry> Names::insert_checking(Step& step, Node& directory, const Metadata& inherited, const FilerPath& path,
                                     const Entry& entry) {
  const auto answer = filer_.start_lookup(path.parent());
  auto stored = insert(step, path, entry);
  const auto found = answer();
  const auto as_assumed = [&](const Metadata& actual) {
    return directory.is(actual) && actual.gid == inherited.gid &&
           acl_of(actual, kDefaultAcl) == acl_of(inherited, kDefaultAcl) &&
           ((actual.permissions ^ inherited.permissions) & kSetGid) == 0;
  };
  if (!stored || (found && as_assumed(found->metadata))) return stored;

  const InterruptScope shield({});
  const auto there = tree_.confirm(directory, path.parent());
  if (there && as_assumed(*directory.metadata())) return stored;
  step.in_doubt.push_back(stored->metadata);  // should the lock be lost now, the repeat finds this entry
  SW_TRY(erase(step.transaction, path, *stored));
  SW_TRY(there);
  return fail(Errc::kStale, "another client has changed {}", path.parent());
}

Result<Entry> Names::insert(Step& step, const FilerPath& path, Entry entry) {
  return retry_unavailable(clock_, options_.retry_time, [&]() -> Result<Entry> {
    SW_TRY(step.transaction.check());
    // Another client may have moved what an earlier attempt made, and the two must not pass for one.
    if (entry.metadata.hard_link_id.empty()) give_identity(entry.metadata, options_.distributed_locks);
    auto stored = step.transaction.create(path, entry);
    if (stored.failed_with(Errc::kExists) && !step.in_doubt.empty()) {
      auto found = filer_.lookup(path);
      const auto is_found = [&](const Metadata& sent) { return is_same_object(sent, found->metadata); };
      if (!found || std::ranges::any_of(step.in_doubt, is_found)) return found;
    }
    if (stored.failed_with(Errc::kUnavailable)) step.in_doubt.push_back(entry.metadata);
    return stored;
  });
}

Result<Attributes> Names::link(NodeId id, const Name& name) {
  SW_TRY(check_new_name(name.text));
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  SW_ASSIGN(const auto parent, tree_.nodes().node(name.parent));
  SW_TRY(tree_.confirm_directory_of(id));
  SW_TRY(fetch_if_remote(*node));
  SW_ASSIGN(const auto write_lock, lock_interruptibly(node->write_mutex()));
  SW_TRY(committer_.flush(*node));
  if (node->placement()) return give_first_name(*node, *parent, name);
  // A file with an id and one link is whole, so nothing is lost or miscounted if we get no further than this.
  if (node->metadata()->hard_link_id.empty()) {
    SW_TRY(committer_.change(*node, {.edit = [](Metadata& metadata) -> Status {
      if (metadata.hard_link_id.empty()) metadata.hard_link_id = new_hard_link_id();
      return {};
    }}));
  }

  SW_ASSIGN(const auto lock, tree_.lock_shared(name));
  SW_TRY(moves_.finish_pending(lock.path()));
  std::optional<Timestamp> unanswered;
  const auto in_doubt = [&](const Error& error) {
    return unanswered && error.code == Errc::kStale ? outcome_unknown() : error;
  };
  for (int attempts = 0; attempts < kMaxAttempts; ++attempts) {
    const auto stored = insert_link(*node, *parent, lock.path(), unanswered);
    if (!stored) return in_doubt(follow_if_moved(*parent, stored.error()));
    if (!*stored) {
      if (const auto found = tree_.refresh(*node); !found) return in_doubt(found.error());
      continue;
    }
    committer_.touch(name.parent, Node::NameChange::kAdded);
    tree_.nodes().link(id, name, clock_.now());
    return tree_.adopt(name.parent, **stored, clock_.now());
  }
  return fail(Errc::kStale, "other clients keep renaming the file");
}

// Creating the name also writes the record that all of the links share. Nothing if the file is no longer where it was
// last seen. `unanswered` is the ctime that the file had before a create whose answer was lost.
Result<std::optional<Entry>> Names::insert_link(Node& node, Node& directory, const FilerPath& path,
                                                std::optional<Timestamp>& unanswered) {
  SW_ASSIGN(const auto origin, tree_.lock_to_confirm(node));
  // Deleting a bucket drops all of its needles.
  if (filer_.settings().bucket_of(origin.path().parent()) != filer_.settings().bucket_of(path.parent())) {
    return fail(Errc::kCrossDevice, "a hard link can't leave its bucket");
  }
  Step step{Transaction(transactions_)};
  SW_TRY(step.transaction.lock_directory(path.parent()));
  SW_TRY(step.transaction.lock_links(*node.metadata()));
  SW_TRY(step.transaction.exclude_v1_creates(path));
  return step.transaction.run([&]() -> Result<std::optional<Entry>> {
    SW_TRY(tree_.confirm(directory, path.parent()));
    auto source = tree_.confirm(node, origin.path());
    if (source.failed_with(Errc::kStale)) return std::optional<Entry>();
    SW_TRY(source);
    const Timestamp before = source->metadata.changed;
    SW_ASSIGN(auto occupant, find_entry(filer_, path));
    // After a lost answer, another host's link to this file can't be told from ours.
    if (unanswered && occupant && is_same_object(source->metadata, occupant->metadata)) return occupant;
    if (unanswered && *unanswered != before) return outcome_unknown();
    if (occupant) return fail(Errc::kExists, "{} exists", path);
    if (const Status fetched = check_fetched(*source); !fetched) return Error{Errc::kStale, fetched.error().message};
    if (source->metadata.links >= kMaxLinks) return fail(Errc::kTooManyLinks, "{} links at most", kMaxLinks);
    ++source->metadata.links;
    Moves::note_new_name(source->metadata, path);
    source->metadata.changed = Timestamp::of(clock_.wall_time());
    auto stored = insert(step, path, *source);
    if (!step.in_doubt.empty()) unanswered = before;
    SW_TRY(stored);
    return std::optional(*std::move(stored));
  });
}

Status Names::unlink(const Name& name) {
  return with_current_occupants({name.parent}, [&] { return unlink_once(name); });
}

Status Names::unlink_once(const Name& name) {
  SW_ASSIGN(const Occupant occupant, occupant_of(name));
  const auto& node = occupant.node;
  if (!node) return fail(Errc::kNotFound, "no such file");
  if (node->kind() == FileKind::kDirectory) return fail(Errc::kIsDirectory, "that is a directory");
  if (node->is_open()) SW_TRY(fetch_if_remote(*node));
  SW_ASSIGN(const auto write_lock, lock_interruptibly(node->write_mutex()));
  if (needs_commit_before_unlink(*node, *node->metadata())) SW_TRY(committer_.flush(*node));

  const auto known = node->metadata();
  SW_ASSIGN(const auto lock, tree_.lock_exclusive({name}));
  const FilerPath& path = lock.path();
  SW_TRY(moves_.finish_pending(path));
  Transaction transaction(transactions_);
  if (node->is_open()) SW_TRY(hidden_.lock(transaction, path));
  SW_TRY(transaction.lock_directory(path.parent()));
  SW_TRY(transaction.lock_links(*known));

  InvalidateUnlessDone guard(node, clock_);
  const Version version = node->version();
  const auto erased = may_erase_unseen(*node, path)
                          ? transaction.run([&] { return transaction.remove_unread(path, *known); })
                          : Result<bool>(false);
  if (erased && *erased) {
    mark_removed(*node, name);
  } else {
    const bool in_doubt = erased.failed_with(Errc::kUnavailable);
    const auto only = in_doubt ? std::optional(version) : std::nullopt;
    const Status unlinked = transaction.run([&] { return unlink_checked(transaction, *node, name, path, only); });
    const bool gone = unlinked.failed_with(Errc::kNotFound) || unlinked.failed_with(Errc::kWouldBlock);
    if (!gone || !in_doubt) SW_TRY(unlinked);
    if (gone) mark_removed(*node, name);  // by the call whose answer was lost
  }
  guard.done();
  committer_.touch(name.parent, Node::NameChange::kRemoved);
  return {};
}

// A plain file that has lain unchanged needs no lookup first. Whatever has been made in its place since is newer, and
// the filer will leave that alone.
bool Names::may_erase_unseen(Node& node, const FilerPath& path) {
  const auto known = node.metadata();
  return node.kind() == FileKind::kRegular && !node.is_open() && known->hard_link_id.empty() &&
         !WriteOnce::may_apply_to(*known) && known->modified.seconds > 0 &&
         known->modified.seconds + kClockMarginSeconds <= Timestamp::of(clock_.wall_time()).seconds &&
         !filer_.settings().is_bucket(path) && tree_.trusts(node);
}

Status Names::unlink_checked(Transaction& transaction, Node& node, const Name& name, const FilerPath& path,
                             const std::optional<Version>& only) {
  SW_ASSIGN(auto entry, read_occupant(name, path, &node));
  // A file without an id may have been replaced by one that looks like it.
  if (!entry || (only && entry->metadata.identity.id == 0 && Version::of(*entry) != *only)) return missing(path);
  SW_TRY(write_once_.check(path, entry->metadata));
  if (node.is_open()) SW_TRY(check_fetched(*entry));
  SW_TRY(transaction.lock_links(entry->metadata));
  SW_TRY(transaction.check());
  if (needs_commit_before_unlink(node, entry->metadata)) {
    SW_ASSIGN(entry, committer_.change(transaction, node, path, std::move(entry), displaced_from(std::nullopt)));
  }
  return remove_name(transaction, node, name, path, *entry);
}

void Names::mark_removed(Node& node, const Name& name) {
  node.lost_name(Timestamp::of(clock_.wall_time()));
  tree_.nodes().unbind(name, clock_.now());
}

Status Names::remove_name(Transaction& transaction, Node& node, const Name& name, const FilerPath& path,
                          const Entry& entry) {
  const bool reachable = hidden_.holds(node) || (entry.metadata.links > 1 && tree_.nodes().name_count(node.id()) > 1);
  if (node.is_open() && !reachable) {
    SW_TRY(hidden_.hide(transaction, node, name, path, entry.metadata));
    return {};
  }
  SW_TRY(erase(transaction, path, entry));
  mark_removed(node, name);
  return {};
}

Status Names::erase(Transaction& transaction, const FilerPath& path, const Entry& entry) {
  SW_TRY(transaction.check());
  Status first = transaction.remove(path);
  if (first.failed_with(Errc::kNotEmpty) && entry.metadata.kind == FileKind::kDirectory)
    first = remove_with_odd_keys(filer_, transaction, path);
  if (!first.failed_with(Errc::kUnavailable)) return first;
  return retry_unavailable(clock_, options_.retry_time, [&] {
    return transaction.run([&]() -> Status {
      // The filer removes whatever has the name, and by now that may be somebody else's.
      SW_ASSIGN(const auto found, find_entry(filer_, path));
      if (!found || found->metadata.inode != entry.metadata.inode) return {};
      const bool same = is_marked_as(entry.metadata, found->metadata) || Version::of(*found) == Version::of(entry);
      // Another of its links may have been given the name.
      if (same && entry.metadata.links > 1 && found->metadata.changed != entry.metadata.changed)
        return outcome_unknown();
      return same ? transaction.remove(path) : Status();
    });
  });
}

Status Names::remove_directory(const Name& name) {
  return with_current_occupants({name.parent}, [&] { return remove_directory_once(name); });
}

Status Names::remove_directory_once(const Name& name) {
  SW_ASSIGN(const Occupant occupant, occupant_of(name));
  if (!occupant.node) return fail(Errc::kNotFound, "no such directory");
  if (occupant.node->kind() != FileKind::kDirectory) return fail(Errc::kNotDirectory, "that is not a directory");
  SW_ASSIGN(const auto lock, tree_.lock_exclusive({name}));
  const FilerPath& path = lock.path();
  SW_TRY(moves_.finish_pending(path));
  Transaction transaction(transactions_);
  SW_TRY(transaction.lock_directory(path.parent()));
  SW_TRY(transaction.lock_directory(path));
  return transaction.run([&]() -> Status {
    SW_ASSIGN(const auto entry, read_occupant(name, path, occupant.node.get()));
    if (!entry) return missing(path);
    if (filer_.settings().is_bucket(path)) {
      SW_TRY(check_empty(filer_, path));
      log::warning(
          "not removing the bucket {}, since that drops the collection of its name, whoever else uses it; "
          "delete it through S3 or weed shell",
          path);
      return fail(Errc::kNotPermitted, "{} is a bucket", path);
    }
    InvalidateUnlessDone guard(occupant.node, clock_);
    SW_TRY(remove_name(transaction, *occupant.node, name, path, *entry));
    guard.done();
    committer_.touch(name.parent, Node::NameChange::kRemoved);
    return {};
  });
}

// Whatever we move, the kernel gives the new name to the node that it has found under the old. That can be taken back
// only after the reply, when the caller may already be using it, so the kernel's repeat is the better cure.
Status Names::rename(const Name& from, const Name& to, const RenameOptions& how) {
  SW_TRY(check_new_name(to.text));
  const Instant began = clock_.now();
  const auto expected = tree_.nodes().named(from);
  return with_current_occupants({from.parent, to.parent}, [&]() -> Status {
    SW_ASSIGN(const Occupant mover, occupant_of(from));
    if (!mover.node) return fail(Errc::kNotFound, "no such file or directory");
    const bool is_newcomer = mover.node != expected;
    if (is_newcomer && how.repeatable) return fail(Errc::kStale, "another client has replaced what was to be renamed");
    // Another thread may have looked the newcomer up first. That is no more than a suspicion, which is not enough to
    // cut off what is mounted in a directory.
    const bool may_be_newcomer =
        mover.node->kind() != FileKind::kDirectory && tree_.nodes().replaced_since(from, began - kNameInvalidationTime);
    SW_TRY(rename_once(mover, from, to, how.may_replace));
    if (is_newcomer || may_be_newcomer) kernel_.take_back_name(to.parent, to.text);
    return {};
  });
}

Status Names::rename_once(const Occupant& mover, const Name& from, const Name& to, bool may_replace) {
  SW_ASSIGN(const Occupant victim, occupant_of(to));
  SW_ASSIGN(const auto directory, tree_.nodes().node(to.parent));
  SW_TRY(fetch_if_remote(*mover.node));
  if (victim.node && victim.node->is_open()) SW_TRY(fetch_if_remote(*victim.node));

  std::vector<Node*> nodes{mover.node.get()};
  if (victim.node && victim.node != mover.node) nodes.push_back(victim.node.get());
  std::ranges::sort(nodes, {}, &Node::id);
  std::vector<std::unique_lock<std::timed_mutex>> write_locks;
  for (Node* const node : nodes) {
    SW_ASSIGN(write_locks.emplace_back(), lock_interruptibly(node->write_mutex()));
  }
  // Writes are stored before the new name shows. The loss of any to the replaced file stays with its node.
  for (Node* const node : nodes) {
    const Status flushed = node->pending().from_user() ? committer_.flush(*node) : Status();
    if (node == mover.node.get() || flushed.failed_with(Errc::kInterrupted)) SW_TRY(flushed);
  }

  SW_ASSIGN(const auto paths, tree_.lock_exclusive({from, to}));
  SW_TRY(moves_.finish_pending(paths.path(0)));
  SW_TRY(moves_.finish_pending(paths.path(1)));
  const Status status = [&] {
    Transaction transaction(transactions_);
    const End source{from, paths.path(0), mover.node};
    const End target{to, paths.path(1), victim.node};
    return transaction.run([&] { return rename_locked(transaction, source, target, *directory, may_replace); });
  }();
  return status ? status : follow_if_moved(*directory, status.error());
}

Status Names::rename_locked(Transaction& transaction, const End& from, const End& to, Node& directory,
                            bool may_replace) {
  SW_TRY(transaction.lock_parents(from.path, to.path));
  if (to.node) SW_TRY(transaction.lock_name(to.path));
  if (!may_replace) SW_TRY(transaction.exclude_v1_creates(to.path));
  const auto read_target = [&]() -> Result<std::optional<Entry>> {
    auto found = read_occupant(to.name, to.path, to.node.get());
    const bool taken = found.failed_with(Errc::kWouldBlock) || (found && *found);
    if (taken && !may_replace) return fail(Errc::kExists, "the name is taken");
    return found;
  };
  SW_ASSIGN(auto source, read_occupant(from.name, from.path, from.node.get()));
  if (!source) return missing(from.path);
  SW_ASSIGN(auto target, to.node ? read_target() : std::optional<Entry>());
  if (target && (to.node == from.node || (!target->metadata.hard_link_id.empty() &&
                                          target->metadata.hard_link_id == source->metadata.hard_link_id))) {
    // Nothing moves, but the kernel takes the two for different files, and will give the new name to the mover's node.
    if (to.node != from.node) tree_.nodes().link(from.node->id(), to.name, clock_.now());
    return {};
  }
  if (target && target->metadata.kind == FileKind::kDirectory) SW_TRY(transaction.lock_directory(to.path));
  SW_TRY(check_move(*source, from.path, to.path));
  if (target) SW_TRY(check_target(*source, *target, to.path));
  SW_TRY(check_fetched(*source));
  if (target && to.node->is_open()) SW_TRY(check_fetched(*target));
  if (target && (to.node->is_open() || target->metadata.links > 1)) SW_TRY(hidden_.lock(transaction, to.path));
  if (target) SW_TRY(transaction.lock_links(target->metadata));
  SW_TRY(Moves::lock(transaction, from.path, to.path, source->metadata, check_fetched_in_tree));
  SW_TRY(transaction.check());

  // Stores the inode number so that it survives, and the new ctime.
  SW_ASSIGN(source, committer_.change(transaction, *from.node, from.path, std::move(source), renamed_to(to.path)));
  // At the last moment, for the sake of clients that take no locks.
  SW_TRY(tree_.confirm(directory, to.path.parent()));
  SW_ASSIGN(target, read_target());
  if (target) SW_TRY(check_target(*source, *target, to.path));
  SW_TRY(transaction.check());

  const InvalidateUnlessDone displaced(to.node, clock_);
  InvalidateUnlessDone moved(from.node, clock_);
  if (target) from.node->expect_new_creation_time();
  // If we die meanwhile, the next daemon looks in both places.
  NodeTable& nodes = tree_.nodes();
  const NodeId id = from.node->id();
  const bool hinted = !hidden_.holds(*from.node);
  if (hinted) nodes.set_elsewhere(id, to.path);
  const Status status = target ? replace(transaction, from.path, to, *source, *target)
                               : moves_.move(transaction, {from.path, to.path, source->metadata});
  if (status) nodes.rename(id, {from.name, from.path}, {to.name, to.path}, clock_.now());
  if (hinted) nodes.set_elsewhere(id, std::nullopt);
  SW_TRY(status);
  moved.done();
  committer_.touch(from.name.parent,
                   from.name.parent == to.name.parent ? Node::NameChange::kAdded : Node::NameChange::kRemoved);
  committer_.touch(to.name.parent, Node::NameChange::kAdded);
  return {};
}

Status Names::check_move(const Entry& source, const FilerPath& from, const FilerPath& to) {
  const FilerSettings& settings = filer_.settings();
  const bool directory = source.metadata.kind == FileKind::kDirectory;
  if (to.within(from)) return fail(Errc::kInvalid, "a directory can't move into itself");
  const bool moves_buckets = settings.is_bucket(from) || settings.is_bucket(to) || settings.buckets.within(from) ||
                             settings.buckets.within(to);
  if ((directory && moves_buckets) || settings.bucket_of(from.parent()) != settings.bucket_of(to.parent())) {
    return fail(Errc::kCrossDevice, "nothing moves into or out of a bucket");
  }
  return directory ? write_once_.check_below(from) : Status();
}

Status Names::check_target(const Entry& source, const Entry& target, const FilerPath& to) {
  const bool directory = source.metadata.kind == FileKind::kDirectory;
  SW_TRY(write_once_.check(to, target.metadata));
  if (directory != (target.metadata.kind == FileKind::kDirectory)) {
    return fail(directory ? Errc::kNotDirectory : Errc::kIsDirectory, "{} is of another kind", to);
  }
  return directory && !are_duplicates(source, target) ? check_empty(filer_, to) : Status();
}

Status Names::replace(Transaction& transaction, const FilerPath& from, const End& to, const Entry& source,
                      const Entry& target) {
  Node& node = *to.node;
  // The filer frees a replaced file's needles even if it has other links or is open. An older one also gives the
  // newcomer the old creation time, from which a TTL is counted.
  const bool ttl_is_safe =
      source.metadata.ttl == std::chrono::seconds() || filer_.capabilities().rename_keeps_creation_time;
  const bool harmless = target.metadata.links <= 1 && !node.is_open() && ttl_is_safe;
  const bool half_renamed = are_duplicates(source, target);
  if (harmless || half_renamed || target.metadata.kind == FileKind::kDirectory) {
    SW_TRY(moves_.move(transaction, {from, to.path, source.metadata, target.metadata, half_renamed}));
    node.lost_name(Timestamp::of(clock_.wall_time()));
    return {};
  }
  const Moves::Rename onto_free_name{from, to.path, source.metadata};
  if (hidden_.holds(node)) {  // so this is not its last name
    SW_TRY(remove_name(transaction, node, to.name, to.path, target));
    return moves_.move(transaction, onto_free_name);
  }

  // So it steps aside, with a note that lets any mount put it back if we get no further.
  SW_TRY(hidden_.lock(transaction, to.path));  // if it has only just been opened
  SW_TRY(transaction.check());
  const InterruptScope shield({});
  SW_ASSIGN(const Entry aside, committer_.change(transaction, node, to.path, target, displaced_from(to.path)));
  SW_ASSIGN(const FilerPath hidden, hidden_.hide(transaction, node, to.name, to.path, aside.metadata));
  if (Status moved = moves_.move(transaction, onto_free_name); !moved) {
    const Status back = hidden_.restore(transaction, node, to.path, aside.metadata);
    if (!back) log::warning("{} will be put back later: {}", to.path, back.error().message);
    return moved;
  }
  if (node.is_open() || target.metadata.links > 1) {
    // At worst it comes back.
    static_cast<void>(committer_.change(transaction, node, hidden, std::nullopt, displaced_from(std::nullopt)));
  }
  hidden_.release(transaction, node);
  return {};
}

}  // namespace sw
