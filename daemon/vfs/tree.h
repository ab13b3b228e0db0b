#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "daemon/filer/filer.h"
#include "daemon/vfs/node_table.h"

namespace sw {

// Finds nodes by name and keeps them in step with the filer. Safe from any thread.
class Tree {
 public:
  // The filer stores nothing for "/", so `root` stands in for it.
  Tree(Filer& filer, const Metadata& root, KernelCache& kernel, const Clock& clock);

  NodeTable& nodes() { return nodes_; }

  // Always asks the filer. The node gains a reference, to be given back with forget().
  Result<Attributes> lookup(NodeId parent, std::string_view name);

  // As lookup, for an entry that the filer gave when asked at `asked_at`.
  Result<Attributes> adopt(NodeId parent, const Entry& entry, Instant asked_at);

  void forget(NodeId id, std::uint64_t count) { nodes_.forget(id, count); }

  // These ask the filer only once the cached answer has expired.
  Result<Attributes> attributes(NodeId id);
  Result<std::shared_ptr<const Metadata>> metadata(NodeId id);

  // Asks the filer now, and returns the node's path. kStale if none of its names leads to it any more.
  Result<FilerPath> refresh(Node& node);

  // Passes the filer's word to the node, and any change on to the kernel.
  void accept(Node& node, const Entry& entry, Instant asked_at);

 private:
  Result<std::shared_ptr<Node>> current(NodeId id);

  Filer& filer_;
  KernelCache& kernel_;
  const Clock& clock_;
  NodeTable nodes_;
};

}  // namespace sw
