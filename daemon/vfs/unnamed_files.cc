// The part of Names that makes files for O_TMPFILE, and gives them their first name.
#include "daemon/vfs/names.h"

namespace sw {

Result<Attributes> Names::create_unnamed(NodeId parent, const Creation& creation) {
  SW_TRY(space_.check_quota());
  SW_ASSIGN(const auto directory, tree_.nodes().node(parent));
  SW_ASSIGN(const auto lock, tree_.refresh(*directory));
  const FilerPath placement = lock.path().child(kHiddenPrefix);
  SW_ASSIGN(const FilerPath hidden, hidden_.reserve(placement));
  auto stored = insert_unnamed(hidden, placement, creation, *directory->metadata());
  const auto adopted = stored ? tree_.adopt(parent, *stored, clock_.now()) : stored.error();
  const auto made = adopted ? tree_.nodes().node(adopted->node) : adopted.error();
  if (!made) {
    hidden_.cancel(hidden);  // the sweep removes whatever was stored
    return made.error();
  }
  Node& node = **made;
  hidden_.adopt(node, {parent, stored->name}, hidden);
  node.set_placement(placement);
  if (creation.writer) node.mark_new(*std::move(stored), *creation.writer);
  return node.report(clock_.now());
}

Result<Entry> Names::insert_unnamed(const FilerPath& hidden, const FilerPath& placement, const Creation& creation,
                                    const Metadata& parent) {
  SW_ASSIGN(Entry entry, new_entry(hidden, creation, parent));
  // Its name must not outlive its data.
  if (entry.metadata.ttl == std::chrono::seconds()) {
    SW_ASSIGN(entry.metadata.ttl, write_once_.ttl_by_rule(placement));
  }
  Step step{Transaction(transactions_)};
  SW_TRY(step.transaction.lock_directory(hidden.parent()));
  return step.transaction.run([&] { return insert(step, hidden, entry); });
}

// By a rename, since a file that has once had two names stays slower to cache. Needs node.write_mutex().
Result<Attributes> Names::give_first_name(Node& node, Node& directory, const Name& name) {
  SW_TRY(committer_.change(node, {.edit = [](Metadata& /*gets a new ctime*/) { return Status(); }}));
  SW_ASSIGN(const auto lock, tree_.lock_exclusive({name}));
  SW_TRY(moves_.finish_pending(lock.path()));
  const Status moved = move_to_free_name(node, directory, lock.path());
  // Such a rename goes on in the background, and the last close must not free what it has moved.
  if (moved || moved.failed_with(Errc::kUnavailable)) hidden_.disown(node);
  if (!moved) return moved.error();

  NodeTable& nodes = tree_.nodes();
  node.set_placement(std::nullopt);
  nodes.link(node.id(), name, clock_.now());
  nodes.set_elsewhere(node.id(), std::nullopt);
  nodes.hold(node.id());
  committer_.touch(name.parent, Node::NameChange::kAdded);
  return node.report(clock_.now());
}

Status Names::move_to_free_name(Node& node, Node& directory, const FilerPath& path) {
  SW_ASSIGN(const auto origin, tree_.nodes().location(node.id()));
  if (filer_.settings().bucket_of(origin.path.parent()) != filer_.settings().bucket_of(path.parent())) {
    return fail(Errc::kCrossDevice, "nothing moves into or out of a bucket");
  }
  Transaction transaction(transactions_);
  SW_TRY(transaction.lock_parents(origin.path, path));
  SW_TRY(transaction.exclude_v1_creates(path));
  return transaction.run([&]() -> Status {
    SW_TRY(tree_.confirm(directory, path.parent()));
    SW_ASSIGN(const auto occupant, find_entry(filer_, path));
    if (occupant) return fail(Errc::kExists, "{} exists", path);
    SW_TRY(transaction.check());
    return moves_.move(transaction, {origin.path, path, *node.metadata()});
  });
}

}  // namespace sw
