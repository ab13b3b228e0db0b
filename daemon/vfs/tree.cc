#include "daemon/vfs/tree.h"

namespace sw {

Tree::Tree(Filer& filer, const Metadata& root, KernelCache& kernel, const Clock& clock)
    : filer_(filer),
      kernel_(kernel),
      clock_(clock),
      nodes_(FilerPath(), std::make_shared<Node>(kRootNode, 1, Entry{.metadata = root}, clock.now())) {}

Result<Attributes> Tree::lookup(NodeId parent, std::string_view name) {
  if (const Status valid = check_name(name); !valid) {
    return valid.failed_with(Errc::kNameTooLong) ? valid.error() : Error{Errc::kNotFound, valid.error().message};
  }
  SW_ASSIGN(const auto folder, nodes_.place(parent));
  const Instant asked_at = clock_.now();
  auto entry = filer_.lookup(folder.path.child(name));
  if (entry.failed_with(Errc::kNotFound)) nodes_.unbind({parent, std::string(name)}, asked_at);
  SW_TRY(entry);
  entry->name = name;
  return adopt(parent, *entry, asked_at);
}

Result<Attributes> Tree::adopt(NodeId parent, const Entry& entry, Instant asked_at) {
  SW_ASSIGN(const auto node, nodes_.bind(parent, entry, asked_at));
  if (node->is(entry.metadata)) accept(*node, entry, asked_at);
  return node->report(clock_.now());
}

Result<Attributes> Tree::attributes(NodeId id) {
  SW_ASSIGN(const auto node, current(id));
  return node->report(clock_.now());
}

Result<std::shared_ptr<const Metadata>> Tree::metadata(NodeId id) {
  SW_ASSIGN(const auto node, current(id));
  return node->metadata();
}

Result<std::shared_ptr<Node>> Tree::current(NodeId id) {
  SW_ASSIGN(auto node, nodes_.node(id));
  if (node->fresh(clock_.now())) return node;
  const auto refreshed = refresh(*node);
  // fstat must go on working for a file that was removed while open.
  if (!refreshed && !(refreshed.failed_with(Errc::kStale) && node->is_open())) return refreshed.error();
  return node;
}

Result<FilerPath> Tree::refresh(Node& node) {
  while (true) {
    const Instant asked_at = clock_.now();
    SW_ASSIGN(auto place, nodes_.place(node.id()));
    const auto entry = place.path.is_root() ? Entry{.metadata = *node.metadata()} : filer_.lookup(place.path);
    if (entry && node.is(entry->metadata)) {
      accept(node, *entry, asked_at);
      return std::move(place.path);
    }
    if (!entry && !entry.failed_with(Errc::kNotFound)) return entry.error();
    nodes_.unbind(place.name, asked_at);
  }
}

void Tree::accept(Node& node, const Entry& entry, Instant asked_at) {
  if (node.accept(entry, asked_at)) kernel_.drop_pages(node.id());
}

}  // namespace sw
