#include "daemon/vfs/names.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/retry.h"

namespace sw {
namespace {

constexpr std::uint16_t kSetGid = 02000;
constexpr std::uint32_t kMostLinks = 65000;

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

Status keep_as_is(Metadata& /*metadata*/) {
  return {};
}

Error missing(const FilerPath& path) {
  return fail(Errc::kNotFound, "{} does not exist", path);
}

}  // namespace

// The node that has a name, if any, kept in the table meanwhile.
struct Names::Occupant {
  std::shared_ptr<Node> node;
  std::shared_ptr<void> reference;
};

// A change that fails may have been made all the same, and no event tells us of our own.
class Names::DoubtUnlessDone {
 public:
  DoubtUnlessDone(const std::shared_ptr<Node>& node, const Clock& clock) : node_(node.get()), clock_(clock) {}
  DoubtUnlessDone(const DoubtUnlessDone&) = delete;
  DoubtUnlessDone& operator=(const DoubtUnlessDone&) = delete;
  ~DoubtUnlessDone() {
    if (node_ != nullptr) node_->expire(clock_.now());
  }

  void done() { node_ = nullptr; }

 private:
  Node* node_;
  const Clock& clock_;
};

Result<Names::Occupant> Names::occupant_of(const Name& name) {
  Tree& tree = with_.tree;
  auto node = tree.nodes().named(name);
  if (node) {
    tree.nodes().hold(node->id());
  } else {
    const auto found = tree.lookup(name.parent, name.text);
    if (found.failed_with(Errc::kNotFound)) return Occupant{};
    SW_TRY(found);
    SW_ASSIGN(node, tree.nodes().node(found->node));
  }
  return Occupant{node, {nullptr, [&tree, id = node->id()](void* /*nothing*/) { tree.forget(id, 1); }}};
}

// The filer would store an entry under a folder that is gone, or turn a file that has taken its place into a folder.
Result<Tree::Located> Names::check_parent(const Name& name) {
  SW_ASSIGN(const auto parent, with_.tree.nodes().node(name.parent));
  return with_.tree.refresh(*parent);
}

Result<Attributes> Names::create(const Name& name, const Creation& creation) {
  SW_TRY(check_new_name(name.text));
  if (!is_utf8(creation.symlink_target)) return fail(Errc::kBadEncoding, "a link's target must be UTF-8");
  SW_TRY(with_.space.check_quota());

  SW_ASSIGN(const auto lock, with_.tree.use(name));
  SW_ASSIGN(const auto parent, with_.tree.nodes().node(name.parent));
  const bool trusted =
      creation.kind == FileKind::kRegular && with_.tree.trusts(*parent) && !lock.path().parent().is_root();
  if (!trusted) SW_TRY(still_at(*parent, lock.path().parent()));
  const auto inherited = parent->metadata();
  const Timestamp now = with_.now();
  const bool folder = creation.kind == FileKind::kDirectory;
  Entry entry{.name = name.text,
              .metadata = {.kind = creation.kind,
                           .permissions = creation.permissions,
                           .uid = creation.uid,
                           .gid = creation.gid,
                           .device = creation.device,
                           .inode = new_inode_number(),
                           .created = now.seconds,
                           .modified = now,
                           .changed = now,
                           .accessed = now,
                           .symlink_target = creation.symlink_target,
                           .ttl = folder ? std::chrono::seconds() : with_.options.ttl}};
  if (creation.kind == FileKind::kRegular) entry.metadata.identity = FileIdentity::for_new_file();
  if (creation.kind != FileKind::kSymlink) entry.metadata.permissions &= ~with_.options.umask;
  if ((inherited->permissions & kSetGid) != 0) {
    entry.metadata.gid = inherited->gid;
    if (folder) entry.metadata.permissions |= kSetGid;
  }
  const Instant asked_at = with_.clock.now();
  SW_ASSIGN(Entry stored,
            trusted ? insert_checking(*parent, *inherited, lock.path(), entry) : insert(lock.path(), entry));
  with_.committer.touch(name.parent);
  // Whatever had the name before is gone, even a folder that was made a moment ago.
  with_.tree.nodes().unbind(name, with_.clock.now());
  SW_ASSIGN(const Attributes attributes, with_.tree.adopt(name.parent, stored, with_.clock.now()));
  SW_ASSIGN(const auto node, with_.tree.nodes().node(attributes.node));
  if (with_.tree.freshness().changed_since(name.text, asked_at)) node->expire(with_.clock.now());
  if (creation.writer) node->born(std::move(stored), *creation.writer);
  return attributes;
}

Status Names::still_at(Node& folder, const FilerPath& path) {
  SW_ASSIGN(const auto found, with_.tree.refresh(folder));
  if (found.path() != path) return fail(Errc::kStale, "another client has renamed {}", path);
  return {};
}

// Checks the folder during the insert rather than before, and takes the entry out again if that was wrong.
Result<Entry> Names::insert_checking(Node& folder, const Metadata& inherited, const FilerPath& path,
                                     const Entry& entry) {
  const auto answer = with_.filer.start_lookup(path.parent());
  auto stored = insert(path, entry);
  const auto found = answer();
  const auto as_assumed = [&](const Metadata& actual) {
    return folder.is(actual) && actual.gid == inherited.gid &&
           ((actual.permissions ^ inherited.permissions) & kSetGid) == 0;
  };
  if (!stored || (found && as_assumed(found->metadata))) return stored;

  const InterruptScope shield({});
  const Status there = still_at(folder, path.parent());
  if (there && as_assumed(*folder.metadata())) return stored;
  SW_TRY(erase(path, *stored));
  SW_TRY(there);
  return fail(Errc::kStale, "another client has changed {}", path.parent());
}

Result<Entry> Names::insert(const FilerPath& path, const Entry& entry) {
  // The filer looks and then inserts, with no lock between.
  SW_ASSIGN(const auto guard, with_.mutexes.lock_name(path));
  bool in_doubt = false;
  return retry_unavailable(with_.clock, with_.options.retry_time, [&]() -> Result<Entry> {
    auto stored = with_.filer.create(path, entry);
    if (stored.failed_with(Errc::kExists) && in_doubt) {
      auto found = with_.filer.lookup(path);
      if (!found || is_same_object(entry.metadata, found->metadata)) return found;
    }
    in_doubt |= stored.failed_with(Errc::kUnavailable);
    return stored;
  });
}

Result<Attributes> Names::link(NodeId id, const Name& name) {
  SW_TRY(check_new_name(name.text));
  SW_ASSIGN(const auto node, with_.tree.nodes().node(id));
  SW_ASSIGN(const auto changing, lock_interruptibly(node->changing()));
  SW_TRY(with_.committer.flush(*node));
  // A file with an id and one link is whole, so nothing is lost or miscounted if we get no further than this.
  if (node->metadata()->hard_link_id.empty()) {
    SW_TRY(with_.committer.change(*node, {.edit = [](Metadata& metadata) -> Status {
      if (metadata.hard_link_id.empty()) metadata.hard_link_id = new_hard_link_id();
      return {};
    }}));
  }

  // Creating the name also writes the record that all of the links share.
  SW_ASSIGN(const auto guard, with_.mutexes.lock_entry(node->inode()));
  SW_ASSIGN(const auto lock, with_.tree.use(name));
  SW_ASSIGN(const auto parent, check_parent(name));
  SW_ASSIGN(auto source, with_.tree.refresh(*node));
  // Deleting a bucket drops all of its needles.
  if (with_.filer.settings().bucket_of(source.path().parent()) != with_.filer.settings().bucket_of(parent.path())) {
    return fail(Errc::kCrossDevice, "a hard link can't leave its bucket");
  }
  if (source.entry.metadata.links >= kMostLinks) return fail(Errc::kTooManyLinks, "{} links at most", kMostLinks);
  ++source.entry.metadata.links;
  source.entry.metadata.changed = with_.now();
  SW_ASSIGN(const Entry stored, insert(parent.path().child(name.text), source.entry));

  with_.committer.touch(name.parent);
  with_.tree.nodes().link(id, name, with_.clock.now());
  return with_.tree.adopt(name.parent, stored, with_.clock.now());
}

Status Names::unlink(const Name& name) {
  SW_ASSIGN(const Occupant occupant, occupant_of(name));
  const auto& node = occupant.node;
  if (!node) return fail(Errc::kNotFound, "no such file");
  if (node->kind() == FileKind::kDirectory) return fail(Errc::kIsDirectory, "that is a folder");
  SW_ASSIGN(const auto changing, lock_interruptibly(node->changing()));
  // The other links show a new ctime, and an open file needs its inode number stored to be recognised once hidden.
  const auto known = node->metadata();
  if (known->links > 1 || (node->is_open() && (known->inode == 0 || known->displaced_from))) {
    SW_TRY(with_.committer.change(*node, {.edit = [](Metadata& metadata) -> Status {
      metadata.displaced_from.reset();
      return {};
    }}));
  }

  SW_ASSIGN(const auto guard, known->links > 1 ? with_.mutexes.lock_entry(node->inode()) : ClusterMutexes::Guard());
  SW_ASSIGN(const auto lock, with_.tree.own({name}));
  SW_TRY(with_.moves.settle(lock.path()));
  DoubtUnlessDone doubt(node, with_.clock);
  const Version version = node->version();
  const auto erased = may_erase_unseen(*node, lock.path())
                          ? with_.filer.remove_unless_newer(lock.path(), known->modified.seconds)
                          : Result<bool>(false);
  if (erased && *erased) {
    mark_removed(*node, name);
  } else {
    const bool in_doubt = erased.failed_with(Errc::kUnavailable);
    const Status unlinked = unlink_checked(node, name, lock.path(), in_doubt ? std::optional(version) : std::nullopt);
    const bool gone = unlinked.failed_with(Errc::kNotFound) || unlinked.failed_with(Errc::kStale);
    if (!gone || !in_doubt) SW_TRY(unlinked);
    if (gone) mark_removed(*node, name);  // by the call whose answer was lost
  }
  doubt.done();
  with_.committer.touch(name.parent);
  return {};
}

// A plain file that has lain unchanged needs no lookup first. Whatever has been made in its place since is newer, and
// the filer will leave that alone.
bool Names::may_erase_unseen(Node& node, const FilerPath& path) {
  const auto known = node.metadata();
  return node.kind() == FileKind::kRegular && !node.is_open() && known->hard_link_id.empty() &&
         !WriteOnce::may_apply_to(*known) && known->modified.seconds > 0 &&
         known->modified.seconds + kClockMarginSeconds <= with_.now().seconds &&
         !with_.filer.settings().is_bucket(path) && with_.tree.trusts(node);
}

Status Names::unlink_checked(const std::shared_ptr<Node>& node, const Name& name, const FilerPath& path,
                             const std::optional<Version>& only) {
  SW_ASSIGN(const auto entry, with_.tree.entry_at(name, path, node.get()));
  if (!entry || (only && Version::of(*entry) != *only)) return missing(path);
  SW_TRY(with_.write_once.check(path, entry->metadata));
  return drop_name(node, name, path, *entry);
}

void Names::mark_removed(Node& node, const Name& name) {
  node.lost_name(with_.now());
  with_.tree.nodes().unbind(name, with_.clock.now());
}

Status Names::drop_name(const std::shared_ptr<Node>& node, const Name& name, const FilerPath& path,
                        const Entry& entry) {
  const bool reachable =
      with_.hidden.holds(*node) || (entry.metadata.links > 1 && with_.tree.nodes().name_count(node->id()) > 1);
  if (node->is_open() && !reachable) return with_.hidden.hide(node, name, path, entry);
  SW_TRY(erase(path, entry));
  mark_removed(*node, name);
  return {};
}

Status Names::erase(const FilerPath& path, const Entry& entry) {
  bool in_doubt = false;
  return retry_unavailable(with_.clock, with_.options.retry_time, [&]() -> Status {
    // The filer removes whatever has the name, and by now that may be somebody else's.
    if (std::exchange(in_doubt, true)) {
      const auto found = with_.filer.lookup(path);
      if (!found) return found.failed_with(Errc::kNotFound) ? Status() : found.error();
      if (found->metadata.inode != entry.metadata.inode || Version::of(*found) != Version::of(entry)) return {};
    }
    return with_.filer.remove(path);
  });
}

Status Names::remove_directory(const Name& name) {
  SW_ASSIGN(const Occupant occupant, occupant_of(name));
  if (!occupant.node) return fail(Errc::kNotFound, "no such folder");
  if (occupant.node->kind() != FileKind::kDirectory) return fail(Errc::kNotDirectory, "that is not a folder");
  SW_ASSIGN(const auto lock, with_.tree.own({name}));
  SW_TRY(with_.moves.settle(lock.path()));
  SW_ASSIGN(const auto entry, with_.tree.entry_at(name, lock.path(), occupant.node.get()));
  if (!entry) return missing(lock.path());
  if (with_.filer.settings().is_bucket(lock.path())) {
    SW_TRY(check_empty(lock.path()));
    log::warning(
        "not removing the bucket {}, since that drops the collection of its name, whoever else uses it; "
        "delete it through S3 or weed shell",
        lock.path());
    return fail(Errc::kNotPermitted, "{} is a bucket", lock.path());
  }
  DoubtUnlessDone doubt(occupant.node, with_.clock);
  SW_TRY(drop_name(occupant.node, name, lock.path(), *entry));
  doubt.done();
  with_.committer.touch(name.parent);
  return {};
}

Status Names::check_empty(const FilerPath& folder) {
  SW_ASSIGN(const auto page, with_.filer.list(folder, {.limit = 1}));
  if (!page.entries.empty()) return fail(Errc::kNotEmpty, "{} is not empty", folder);
  return {};
}

Status Names::rename(const Name& from, const Name& to, bool may_replace) {
  SW_TRY(check_new_name(to.text));
  SW_ASSIGN(const Occupant mover, occupant_of(from));
  if (!mover.node) return fail(Errc::kNotFound, "no such file or folder");
  SW_ASSIGN(const Occupant victim, occupant_of(to));
  if (victim.node == mover.node) return may_replace ? Status() : fail(Errc::kExists, "the name is taken");

  std::vector<std::unique_lock<std::timed_mutex>> changing;
  const bool victim_first = victim.node && victim.node->id() < mover.node->id();
  for (Node* node :
       {victim_first ? victim.node.get() : mover.node.get(), victim_first ? mover.node.get() : victim.node.get()}) {
    if (node == nullptr) continue;
    SW_ASSIGN(changing.emplace_back(), lock_interruptibly(node->changing()));
  }
  // Stores pending writes before the new name shows, the inode number so that it survives, and the new ctime.
  SW_TRY(with_.committer.change(*mover.node, {.edit = keep_as_is}));

  SW_ASSIGN(const auto paths, with_.tree.own({from, to}));
  SW_ASSIGN(const auto guard, may_replace ? ClusterMutexes::Guard() : with_.mutexes.lock_name(paths.path(1)));
  SW_TRY(with_.moves.settle(paths.path(0)));
  SW_TRY(with_.moves.settle(paths.path(1)));
  SW_TRY(check_parent(to));
  SW_ASSIGN(const auto source, with_.tree.entry_at(from, paths.path(0), mover.node.get()));
  if (!source) return missing(paths.path(0));
  auto found = with_.tree.entry_at(to, paths.path(1), victim.node.get());
  if (!may_replace && (found.failed_with(Errc::kStale) || (found && *found)))
    return fail(Errc::kExists, "the name is taken");
  SW_ASSIGN(const auto target, std::move(found));
  if (target && !target->metadata.hard_link_id.empty() &&
      target->metadata.hard_link_id == source->metadata.hard_link_id) {
    return {};
  }
  SW_TRY(check_rename(*source, target, paths));

  const DoubtUnlessDone displaced(victim.node, with_.clock);
  DoubtUnlessDone moved(mover.node, with_.clock);
  if (target) mover.node->expect_new_creation_time();
  // If we die meanwhile, the next daemon looks in both places.
  NodeTable& nodes = with_.tree.nodes();
  const bool hinted = !with_.hidden.holds(*mover.node);
  if (hinted) nodes.set_elsewhere(mover.node->id(), paths.path(1));
  const Status status = target ? replace(victim.node, to, paths, *source, *target)
                               : with_.moves.move(paths.path(0), paths.path(1), *source);
  if (status) nodes.rename(mover.node->id(), {from, paths.path(0)}, {to, paths.path(1)}, with_.clock.now());
  if (hinted) nodes.set_elsewhere(mover.node->id(), std::nullopt);
  SW_TRY(status);
  moved.done();
  with_.committer.touch(from.parent);
  with_.committer.touch(to.parent);
  return {};
}

Status Names::check_rename(const Entry& source, const std::optional<Entry>& target, const PathLocks::Lock& paths) {
  const FilerSettings& settings = with_.filer.settings();
  const FilerPath& from = paths.path(0);
  const FilerPath& to = paths.path(1);
  const bool folder = source.metadata.kind == FileKind::kDirectory;
  if (to.within(from)) return fail(Errc::kInvalid, "a folder can't move into itself");
  const bool moves_buckets = settings.is_bucket(from) || settings.is_bucket(to) || settings.buckets.within(from) ||
                             settings.buckets.within(to);
  if ((folder && moves_buckets) || settings.bucket_of(from.parent()) != settings.bucket_of(to.parent())) {
    return fail(Errc::kCrossDevice, "nothing moves into or out of a bucket");
  }
  if (folder) SW_TRY(with_.write_once.check_below(from));
  if (!target) return {};
  SW_TRY(with_.write_once.check(to, target->metadata));
  if (folder != (target->metadata.kind == FileKind::kDirectory)) {
    return fail(folder ? Errc::kNotDirectory : Errc::kIsDirectory, "{} is of another kind", to);
  }
  return folder && !are_duplicates(source, *target) ? check_empty(to) : Status();
}

Status Names::replace(const std::shared_ptr<Node>& node, const Name& name, const PathLocks::Lock& paths,
                      const Entry& source, const Entry& target) {
  const FilerPath& from = paths.path(0);
  const FilerPath& to = paths.path(1);
  // The filer frees a replaced file's needles even if it has other links or is open. An older one also gives the
  // newcomer the old creation time, from which a TTL is counted.
  const bool ttl_is_safe =
      source.metadata.ttl == std::chrono::seconds() || with_.filer.capabilities().rename_keeps_creation_time;
  const bool harmless = target.metadata.links <= 1 && !node->is_open() && ttl_is_safe;
  const bool half_renamed = are_duplicates(source, target);
  if (harmless || half_renamed || target.metadata.kind == FileKind::kDirectory) {
    SW_TRY(with_.moves.move(from, to, source, half_renamed ? Moves::Target::kHalfRenamed : Moves::Target::kOccupied));
    node->lost_name(with_.now());
    return {};
  }
  if (with_.hidden.holds(*node)) {  // so this is not its last name
    SW_TRY(drop_name(node, name, to, target));
    return with_.moves.move(from, to, source);
  }

  // So it steps aside, with a note that lets any mount put it back if we get no further.
  const InterruptScope shield({});
  const auto note = [&](const std::optional<FilerPath>& origin) {
    return with_.committer.change(*node, {.edit = [&](Metadata& metadata) -> Status {
      metadata.displaced_from = origin;
      return {};
    }});
  };
  SW_TRY(note(to));
  const Entry aside{.metadata = *node->metadata()};
  SW_TRY(with_.hidden.hide(node, name, to, aside));
  if (Status moved = with_.moves.move(from, to, source); !moved) {
    const Status back = with_.hidden.restore(*node, to, aside);
    if (!back) log::warning("{} will be put back later: {}", to, back.error().message);
    return moved;
  }
  if (node->is_open() || target.metadata.links > 1) static_cast<void>(note(std::nullopt));  // at worst it comes back
  with_.hidden.release(*node);
  return {};
}

}  // namespace sw
