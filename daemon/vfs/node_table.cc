#include "daemon/vfs/node_table.h"

#include <algorithm>
#include <ranges>

#include "common/base/hash.h"
#include "common/base/log.h"

namespace sw {
namespace {

// Other clients' renames can leave our names in a loop for a moment.
constexpr std::size_t kMaxPathDepth = 4096;

constexpr std::size_t kMaxFollowedLinks = 8;

Error stale() {
  return {Errc::kStale, "the file or directory was removed or replaced by another client"};
}

}  // namespace

NodeTable::NodeTable(FilerPath root_path, const Entry& root, Instant asked_at, Node::Context context)
    : root_path_(std::move(root_path)), context_(std::move(context)), started_at_(asked_at) {
  losses_.fill(Instant::min());
  records_[kRootNode].node = std::make_shared<Node>(kRootNode, root.metadata.inode, root, asked_at, context_);
}

void NodeTable::restore(const handover::RestoredState& restored_state) {
  const handover::SavedState& saved = restored_state.saved;
  const MutexLock lock(mutex_);
  last_id_ += restored_state.numbers_from();
  // The filer has no entry for "/", so a chmod of it lives only here.
  if (const auto root = saved.nodes.find(raw(kRootNode)); root != saved.nodes.end() && root_path_.is_root()) {
    records_[kRootNode].node = std::make_shared<Node>(kRootNode, root->second, "", context_);
  }
  std::vector<std::pair<NodeId, const handover::SavedNames&>> restored;
  for (const auto& [number, names] : saved.names) {
    const auto node = saved.nodes.find(number);
    if (number <= raw(kRootNode) || node == saved.nodes.end()) continue;
    const std::string_view name = names.names().empty() ? std::string_view() : names.names().rbegin()->text();
    Record& record = add_record(std::make_shared<Node>(NodeId{number}, node->second, name, context_));
    record.references = names.references();
    if (auto path = FilerPath::parse(names.elsewhere()); path && !names.elsewhere().empty()) record.elsewhere = *path;
    nameless_.emplace(records_.at(NodeId{number}).inode, NodeId{number});
    restored.emplace_back(NodeId{number}, names);
  }
  for (const auto& [id, names] : restored) {
    for (const auto& saved_name : names.names()) {
      const Name name{NodeId{saved_name.parent()}, saved_name.text()};
      if (records_.contains(name.parent) && check_name(name.text) && !bindings_.contains(name)) rebind(id, name, {});
    }
    if (Record& record = records_.at(id); record.names.empty()) {
      record.lost_name_at = started_at_;  // the earlier daemon may not have told the kernel
      record.save();
    }
  }
  for (const auto& [id, names] : restored) {
    if (saved.nodes.at(raw(id)).uncommitted()) {
      const auto where = location_locked(id);
      log::error("the last writes to {} may have been lost with an earlier daemon",
                 where ? where->path.str() : "a removed file");
    }
    collect(id);
  }
}

void NodeTable::save_with_pages() const {
  const MutexLock lock(mutex_);
  for (const auto& [id, record] : records_) record.node->save_with_pages();
}

void NodeTable::Record::save() {
  if (!slot.has_store()) return;
  handover::SavedNames saved;
  if (elsewhere) saved.set_elsewhere(elsewhere->str());
  saved.set_references(references);
  for (const Name& name : names) {
    handover::SavedNames::Name& added = *saved.add_names();
    added.set_parent(raw(name.parent));
    added.set_text(name.text);
  }
  handover::save(slot, raw(node->id()), saved);
}

Result<std::shared_ptr<Node>> NodeTable::node(NodeId id) const {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end()) return stale();
  return found->second.node;
}

Result<NodeTable::Location> NodeTable::location(NodeId id) const {
  const MutexLock lock(mutex_);
  return location_locked(id);
}

Result<NodeTable::Location> NodeTable::location_locked(NodeId id) const {
  if (id == kRootNode) return Location{{}, root_path_};
  const auto found = records_.find(id);
  if (found == records_.end()) return stale();
  const Record& record = found->second;
  for (const Name& name : std::views::reverse(record.names)) {
    if (const auto directory = directory_path(name.parent)) return Location{name, directory->child(name.text)};
  }
  if (!record.elsewhere) return stale();
  return Location{{}, *record.elsewhere};
}

Result<FilerPath> NodeTable::directory_path(NodeId id) const {
  std::vector<const Name*> upwards;
  const FilerPath* top = &root_path_;
  while (id != kRootNode) {
    const auto found = records_.find(id);
    if (found == records_.end() || upwards.size() == kMaxPathDepth) return stale();
    const Record& record = found->second;
    if (record.names.empty()) {
      if (!record.elsewhere) return stale();
      top = &*record.elsewhere;
      break;
    }
    upwards.push_back(&record.names.back());
    id = upwards.back()->parent;
  }
  FilerPath path = *top;
  for (const Name* name : std::views::reverse(upwards)) path = path.child(name->text);
  return path;
}

Result<std::shared_ptr<Node>> NodeTable::bind(NodeId parent, const Entry& entry, Instant asked_at) {
  const MutexLock lock(mutex_);
  if (!records_.contains(parent)) return stale();
  const Name name{parent, entry.name};
  const auto bound = bindings_.find(name);
  Record* record = bound == bindings_.end() ? nullptr : &records_.at(bound->second.node);
  if (record != nullptr && (asked_at < bound->second.since || record->node->committed_since(asked_at))) {
    record->count(record->references + 1);
    return record->node;
  }
  const bool same = record != nullptr && record->node->is(entry.metadata);
  if (same) {
    bound->second.since = asked_at;  // so that an older answer, still on its way, can't take the name
  } else {
    note_loss(name, asked_at);
    record = &record_for(entry, parent, asked_at);
  }
  record->count(record->references + 1);
  if (!same) rebind(record->node->id(), name, asked_at).discovered_at = asked_at;
  return record->node;
}

void NodeTable::unbind(const Name& name, Instant asked_at) {
  const MutexLock lock(mutex_);
  unbind_locked(name, asked_at);
}

void NodeTable::lose(const Location& location, Instant asked_at) {
  const MutexLock lock(mutex_);
  lose_locked(location, asked_at);
}

void NodeTable::lose_locked(const Location& location, Instant asked_at) {
  if (const auto directory = directory_path(location.name.parent); directory && *directory != location.path.parent())
    return;
  note_loss(location.name, asked_at);
  unbind_locked(location.name, asked_at);
}

void NodeTable::note_loss(const Name& name, Instant asked_at) {
  const auto bound = bindings_.find(name);
  if (bound == bindings_.end() || asked_at < bound->second.since) return;
  Record& record = records_.at(bound->second.node);
  for (Instant* latest : {&record.lost_name_at, &losses_.at(loss_slot(name))}) *latest = std::max(*latest, asked_at);
  record.lost_name_found_at = std::max(record.lost_name_found_at, bound->second.since);
  if (record.node->kind() == FileKind::kDirectory) record.lost_name = std::make_unique<const Name>(name);
}

std::size_t NodeTable::loss_slot(const Name& name) {
  return stable_hash(name.text, {raw(name.parent)}) % kLossSlots;
}

bool NodeTable::lost_name_since(NodeId id, Instant then) const {
  const MutexLock lock(mutex_);
  const auto start = records_.find(id);
  if (start == records_.end()) return false;
  const auto is_cut_off = [&](const Name& name) SW_REQUIRES(mutex_) { return lost_above(name, then); };
  return start->second.lost_name_at >= then || std::ranges::any_of(start->second.names, is_cut_off);
}

bool NodeTable::found_since(NodeId id, Instant then) const {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end() || found->second.lost_name_found_at >= then) return false;
  bool any = false;
  for (const Name& name : found->second.names) {
    if (bindings_.at(name).since < then) continue;
    if (lost_above(name, then)) return false;
    any = true;
  }
  return any;
}

// A directory has one name at most.
bool NodeTable::lost_above(const Name& name, Instant then) const {
  const Record* directory = &records_.at(name.parent);
  for (std::size_t depth = 0; directory->lost_name_at < then; ++depth) {
    if (directory->names.empty() || depth == kMaxPathDepth) return false;
    directory = &records_.at(directory->names.back().parent);
  }
  return true;
}

std::optional<FilerPath> NodeTable::former_path(NodeId directory, Instant then) const {
  const MutexLock lock(mutex_);
  std::vector<const Name*> upwards;
  bool moved = false;
  for (NodeId id = directory; id != kRootNode; id = upwards.back()->parent) {
    const auto found = records_.find(id);
    if (found == records_.end() || upwards.size() == kMaxPathDepth) return std::nullopt;
    const Record& record = found->second;
    const bool lost = record.lost_name && record.lost_name_at >= then;
    if (!lost && record.names.empty()) return std::nullopt;
    upwards.push_back(lost ? record.lost_name.get() : &record.names.back());
    moved |= lost;
  }
  if (!moved) return std::nullopt;
  FilerPath path = root_path_;
  for (const Name* name : std::views::reverse(upwards)) path = path.child(name->text);
  return path;
}

void NodeTable::suspect_loss(const Name& name, Instant now) {
  const MutexLock lock(mutex_);
  Instant& latest = losses_.at(loss_slot(name));
  latest = std::max(latest, now);
}

bool NodeTable::replaced_since(const Name& name, Instant then) const {
  const MutexLock lock(mutex_);
  const auto bound = bindings_.find(name);
  return bound != bindings_.end() && bound->second.discovered_at >= then && losses_.at(loss_slot(name)) >= then;
}

Instant NodeTable::discovered_at(const Name& name) const {
  const MutexLock lock(mutex_);
  const auto bound = bindings_.find(name);
  return bound == bindings_.end() ? Instant::min() : bound->second.discovered_at;
}

bool NodeTable::known_since(const Name& name, Instant then) const {
  const MutexLock lock(mutex_);
  return bindings_.contains(name) || losses_.at(loss_slot(name)) >= then;
}

void NodeTable::unbind_locked(const Name& name, Instant asked_at) {
  const auto bound = bindings_.find(name);
  if (bound == bindings_.end() || asked_at < bound->second.since) return;
  collect(remove_name(name));
  collect(name.parent);
}

std::shared_ptr<Node> NodeTable::named(const Name& name) const {
  const MutexLock lock(mutex_);
  const auto bound = bindings_.find(name);
  return bound == bindings_.end() ? nullptr : records_.at(bound->second.node).node;
}

std::optional<Name> NodeTable::name_of(const FilerPath& path) const {
  const MutexLock lock(mutex_);
  return name_of_locked(path);
}

std::optional<Name> NodeTable::name_of_locked(const FilerPath& path) const {
  if (path == root_path_ || !path.within(root_path_)) return std::nullopt;
  std::string_view rest = path.relative_to(root_path_);
  for (NodeId parent = kRootNode;;) {
    Name name{parent, std::string(rest.substr(0, rest.find('/')))};
    const auto bound = bindings_.find(name);
    if (bound == bindings_.end()) return std::nullopt;
    if (name.text.size() == rest.size()) return name;
    rest.remove_prefix(name.text.size() + 1);
    parent = bound->second.node;
  }
}

std::shared_ptr<Node> NodeTable::linked(const std::string& hard_link_id) const {
  const MutexLock lock(mutex_);
  const auto found = by_hard_link_.find(hard_link_id);
  return found == by_hard_link_.end() ? nullptr : records_.at(found->second).node;
}

std::vector<NodeTable::Named> NodeTable::following(const Name& name, std::size_t max) const {
  std::vector<Named> found;
  const MutexLock lock(mutex_);
  for (auto at = bindings_.upper_bound(name);
       at != bindings_.end() && at->first.parent == name.parent && found.size() < max; ++at) {
    found.push_back({at->first.text, records_.at(at->second.node).node});
  }
  return found;
}

std::vector<std::shared_ptr<Node>> NodeTable::last_seen_at(const FilerPath& path, const Metadata& metadata) const {
  const MutexLock lock(mutex_);
  auto nodes = find_in(by_inode_, metadata.inode);
  std::erase_if(nodes, [this](const auto& node) SW_REQUIRES(mutex_) { return is_named_from_root_locked(node->id()); });
  if (const auto name = name_of_locked(path)) {
    const auto& named = records_.at(bindings_.at(*name).node).node;
    if (std::ranges::count(nodes, named) == 0) nodes.push_back(named);
  }
  std::erase_if(nodes, [&](const auto& node) { return !node->is(metadata); });
  return nodes;
}

std::vector<std::shared_ptr<Node>> NodeTable::numbered(std::uint64_t inode) const {
  const MutexLock lock(mutex_);
  return find_in(by_inode_, inode);
}

void NodeTable::renumber(NodeId id) {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end()) return;
  Record& record = found->second;
  const std::uint64_t before = std::exchange(record.inode, record.node->inode());
  for (ByInode* index : {&by_inode_, &nameless_, &followed_}) {
    if (index->erase({before, id}) > 0) index->emplace(record.inode, id);
  }
}

std::vector<std::shared_ptr<Node>> NodeTable::find_in(const ByInode& index, std::uint64_t inode) const {
  std::vector<std::shared_ptr<Node>> nodes;
  for (auto at = index.lower_bound({inode, {}}); at != index.end() && at->first == inode; ++at) {
    nodes.push_back(records_.at(at->second).node);
  }
  return nodes;
}

void NodeTable::note_hard_link(NodeId id, const std::string& hard_link_id) {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end() || !found->second.hard_link_id.empty()) return;
  if (by_hard_link_.emplace(hard_link_id, id).second) found->second.hard_link_id = hard_link_id;
}

std::size_t NodeTable::name_count(NodeId id) const {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  return found == records_.end() ? 0 : found->second.names.size();
}

std::vector<Name> NodeTable::names(NodeId id) const {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  return found == records_.end() ? std::vector<Name>() : found->second.names;
}

bool NodeTable::is_named_from_root(NodeId id) const {
  const MutexLock lock(mutex_);
  return is_named_from_root_locked(id);
}

bool NodeTable::is_named_from_root_locked(NodeId id) const {
  for (std::size_t depth = 0; id != kRootNode; ++depth) {
    const auto found = records_.find(id);
    if (found == records_.end() || found->second.names.empty() || depth == kMaxPathDepth) return false;
    id = found->second.names.back().parent;
  }
  return true;
}

std::shared_ptr<Node> NodeTable::lost_ancestor(NodeId directory) const {
  const MutexLock lock(mutex_);
  for (std::size_t depth = 0; directory != kRootNode && depth < kMaxPathDepth; ++depth) {
    const auto found = records_.find(directory);
    if (found == records_.end()) break;
    const Record& record = found->second;
    if (record.names.empty()) return record.elsewhere ? nullptr : record.node;
    directory = record.names.back().parent;
  }
  return nullptr;
}

void NodeTable::mark_created(NodeId id, const Name& name) {
  const MutexLock lock(mutex_);
  const auto bound = bindings_.find(name);
  if (bound != bindings_.end() && bound->second.node == id) bound->second.discovered_at = Instant::min();
}

void NodeTable::link(NodeId id, const Name& name, Instant now) {
  const MutexLock lock(mutex_);
  if (!records_.contains(id) || !records_.contains(name.parent)) return;
  rebind(id, name, now);
}

void NodeTable::rename(NodeId id, const Location& from, const Location& to, Instant now) {
  const MutexLock lock(mutex_);
  if (records_.contains(id) && records_.contains(to.name.parent)) rebind(id, to.name, now);
  unbind_locked(from.name, now);
  for (const auto& [inode, nameless] : nameless_) {
    Record& record = records_.at(nameless);
    if (!record.elsewhere || !record.elsewhere->within(from.path)) continue;
    record.elsewhere = record.elsewhere->moved(from.path, to.path);
    record.save();
  }
}

void NodeTable::set_elsewhere(NodeId id, std::optional<FilerPath> path) {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end()) return;
  found->second.elsewhere = std::move(path);
  found->second.save();
}

void NodeTable::follow(NodeId id, const FilerPath& from, FilerPath to, Instant now) {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end()) return;
  Record& record = found->second;
  record.followed_at = now;
  followed_.emplace(record.inode, record.node->id());
  const auto earlier = std::exchange(record.elsewhere, std::move(to));
  if (earlier && !record.hard_link_id.empty()) record.other_links.push_back(*earlier);
  std::erase(record.other_links, from);
  if (record.other_links.size() > kMaxFollowedLinks) record.other_links.erase(record.other_links.begin());
  record.save();
}

bool NodeTable::rule_out(NodeId id, const Location& location, Instant asked_at) {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end()) return false;
  if (std::ranges::count(found->second.names, location.name) > 0) {
    lose_locked(location, asked_at);
    return !bindings_.contains(location.name);
  }
  // The file may have come back to that path while the answer was on its way.
  if (Record& record = found->second; record.elsewhere == location.path && asked_at >= record.followed_at) {
    record.elsewhere.reset();
    if (!record.other_links.empty()) {
      record.elsewhere = std::move(record.other_links.back());
      record.other_links.pop_back();
    }
    record.save();
  }
  return false;
}

void NodeTable::hold(NodeId id) {
  const MutexLock lock(mutex_);
  if (const auto found = records_.find(id); found != records_.end()) found->second.count(found->second.references + 1);
}

void NodeTable::forget(NodeId id, std::uint64_t count) {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end()) return;
  found->second.count(found->second.references - std::min(count, found->second.references));
  collect(id);
}

std::vector<UnusedNode> NodeTable::unused(std::size_t max) {
  std::vector<UnusedNode> found;
  const MutexLock lock(mutex_);
  // Once round at most, and never so far that requests notice the wait.
  for (std::size_t left = std::min(records_.bucket_count(), 32 * max); left > 0 && found.size() < max; --left) {
    next_bucket_ = (next_bucket_ + 1) % records_.bucket_count();
    for (auto at = records_.begin(next_bucket_); at != records_.end(next_bucket_); ++at) {
      const auto& [id, record] = *at;
      if (record.children > 0 || record.node->take_use() || record.node->is_open()) continue;
      for (const Name& name : record.names) found.push_back({id, record.node->kind(), name.parent, name.text});
    }
  }
  return found;
}

std::uint64_t NodeTable::departures() const {
  const MutexLock lock(mutex_);
  return last_id_ - records_.size();
}

NodeTable::Record& NodeTable::record_for(const Entry& entry, NodeId parent, Instant asked_at) {
  if (const auto link = by_hard_link_.find(entry.metadata.hard_link_id); link != by_hard_link_.end()) {
    Record& record = records_.at(link->second);
    if (record.node->kind() == entry.metadata.kind) return record;
  }
  // A file that another client has renamed to here, and that we have followed.
  const std::uint64_t inode = inode_number(entry, records_.at(parent).node->inode());
  for (const auto& node : find_in(nameless_, inode)) {
    Record& record = records_.at(node->id());
    if (!record.elsewhere || node->kind() != FileKind::kRegular || !node->is(entry.metadata)) continue;
    // While the kernel still has the old name, it would take a rename from there to here for one that needs no doing,
    // and report success to a second winner. Only an open file needs to stay one node.
    if (!node->is_open() && record.lost_name_at > asked_at - kNameInvalidationTime) continue;
    const auto directory = location_locked(parent);
    if (!directory || *record.elsewhere != directory->path.child(entry.name)) continue;
    record.elsewhere.reset();
    return record;
  }
  const auto earlier = find_in(followed_, inode);
  Record& added = add_record(std::make_shared<Node>(NodeId{++last_id_}, inode, entry, asked_at, context_));
  // The event of a rename can overtake this answer, and will not come again for the new node.
  for (const auto& node : earlier) {
    const Record& followed = records_.at(node->id());
    if (followed.followed_at < asked_at || node->kind() != FileKind::kRegular || !node->is(entry.metadata)) continue;
    if (followed.elsewhere) {
      added.elsewhere = followed.elsewhere;
    } else if (const auto location = location_locked(node->id())) {
      added.elsewhere = location->path;
    }
    added.followed_at = followed.followed_at;
    followed_.emplace(added.inode, added.node->id());
  }
  return added;
}

NodeTable::Record& NodeTable::add_record(std::shared_ptr<Node> node) {
  const NodeId id = node->id();
  const auto metadata = node->metadata();
  Record& record = records_[id];
  record.inode = node->inode();
  record.node = std::move(node);
  record.slot = handover::Slot(context_.store);
  by_inode_.emplace(record.inode, id);
  if (const std::string& link = metadata->hard_link_id; !link.empty() && by_hard_link_.emplace(link, id).second) {
    record.hard_link_id = link;
  }
  return record;
}

// Gives the name to this node, taking it from any other.
NodeTable::Binding& NodeTable::rebind(NodeId id, const Name& name, Instant now) {
  const std::optional<NodeId> displaced = bindings_.contains(name) ? std::optional(remove_name(name)) : std::nullopt;
  Record& record = records_.at(id);
  Binding& binding = bindings_.emplace(name, Binding{id, now}).first->second;
  record.names.push_back(name);
  record.save();
  nameless_.erase({record.inode, id});
  ++records_.at(name.parent).children;
  if (displaced) collect(*displaced);
  return binding;
}

// The caller collects the node and the parent, once it no longer refers to their records.
NodeId NodeTable::remove_name(const Name& name) {
  const NodeId id = bindings_.extract(name).mapped().node;
  --records_.at(name.parent).children;
  Record& record = records_.at(id);
  std::erase(record.names, name);
  record.save();
  if (record.names.empty()) nameless_.emplace(record.inode, id);
  return id;
}

void NodeTable::collect(NodeId id) {
  for (std::vector<NodeId> suspects = {id}; !suspects.empty();) {
    const auto found = records_.find(suspects.back());
    suspects.pop_back();
    if (found == records_.end() || found->first == kRootNode) continue;
    Record& record = found->second;
    if (record.references > 0 || record.children > 0) continue;
    record.slot = {};
    for (const Name& name : std::vector(record.names)) {
      remove_name(name);
      suspects.push_back(name.parent);
    }
    nameless_.erase({record.inode, found->first});
    followed_.erase({record.inode, found->first});
    by_inode_.erase({record.inode, found->first});
    by_hard_link_.erase(record.hard_link_id);
    records_.erase(found);
  }
}

}  // namespace sw
