#include "daemon/vfs/node_table.h"

#include <algorithm>
#include <ranges>

namespace sw {
namespace {

Error stale() {
  return {Errc::kStale, "the file or folder was removed or replaced by another client"};
}

}  // namespace

NodeTable::NodeTable(FilerPath root_path, std::shared_ptr<Node> root) : root_path_(std::move(root_path)) {
  records_[kRootNode].node = std::move(root);
}

Result<std::shared_ptr<Node>> NodeTable::node(NodeId id) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end()) return stale();
  return found->second.node;
}

Result<NodeTable::Place> NodeTable::place(NodeId id) const {
  const std::lock_guard lock(mutex_);
  std::vector<const Name*> upwards;
  while (id != kRootNode) {
    const auto found = records_.find(id);
    if (found == records_.end() || found->second.names.empty()) return stale();
    upwards.push_back(&found->second.names.back());
    id = upwards.back()->parent;
  }
  Place place{upwards.empty() ? Name{} : *upwards.front(), root_path_};
  for (const Name* name : std::views::reverse(upwards)) place.path = place.path.child(name->text);
  return place;
}

Result<std::shared_ptr<Node>> NodeTable::bind(NodeId parent, const Entry& entry, Instant asked_at) {
  const std::lock_guard lock(mutex_);
  const auto folder = records_.find(parent);
  if (folder == records_.end()) return stale();
  const std::uint64_t parent_inode = folder->second.node->inode();

  const Name name{parent, entry.name};
  Record* record = nullptr;
  std::optional<NodeId> displaced;
  if (const auto bound = bindings_.find(name); bound != bindings_.end()) {
    record = &records_.at(bound->second.node);
    if (asked_at >= bound->second.since && !record->node->is(entry.metadata)) displaced = remove_name(name);
  }
  if (record == nullptr || displaced) {
    record = &record_for(entry, parent_inode, asked_at);
    add_name(*record, name, asked_at);
  }
  ++record->references;
  if (displaced) collect(*displaced);

  const std::string& link = entry.metadata.hard_link_id;
  if (!link.empty() && record->hard_link_id.empty() && record->node->is(entry.metadata) &&
      by_hard_link_.emplace(link, record->node->id()).second) {
    record->hard_link_id = link;
  }
  return record->node;
}

void NodeTable::unbind(const Name& name, Instant asked_at) {
  const std::lock_guard lock(mutex_);
  const auto bound = bindings_.find(name);
  if (bound == bindings_.end() || asked_at < bound->second.since) return;
  collect(remove_name(name));
  collect(name.parent);
}

void NodeTable::forget(NodeId id, std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end()) return;
  found->second.references -= std::min(count, found->second.references);
  collect(id);
}

NodeTable::Record& NodeTable::record_for(const Entry& entry, std::uint64_t parent_inode, Instant asked_at) {
  if (const auto linked = by_hard_link_.find(entry.metadata.hard_link_id); linked != by_hard_link_.end()) {
    Record& record = records_.at(linked->second);
    if (record.node->kind() == entry.metadata.kind) return record;
  }
  const NodeId id{++last_id_};
  Record& record = records_[id];
  record.node = std::make_shared<Node>(id, inode_number(entry, parent_inode), entry, asked_at);
  return record;
}

void NodeTable::add_name(Record& record, const Name& name, Instant since) {
  bindings_.emplace(name, Binding{record.node->id(), since});
  record.names.push_back(name);
  ++records_.at(name.parent).children;
}

// The caller collects the node and the parent, once it no longer refers to their records.
NodeId NodeTable::remove_name(const Name& name) {
  const NodeId id = bindings_.extract(name).mapped().node;
  --records_.at(name.parent).children;
  std::erase(records_.at(id).names, name);
  return id;
}

void NodeTable::collect(NodeId id) {
  for (std::vector<NodeId> suspects = {id}; !suspects.empty();) {
    const auto found = records_.find(suspects.back());
    suspects.pop_back();
    if (found == records_.end() || found->first == kRootNode) continue;
    Record& record = found->second;
    if (record.references > 0 || record.children > 0) continue;
    for (const Name& name : std::vector(record.names)) {
      remove_name(name);
      suspects.push_back(name.parent);
    }
    by_hard_link_.erase(record.hard_link_id);
    records_.erase(found);
  }
}

}  // namespace sw
