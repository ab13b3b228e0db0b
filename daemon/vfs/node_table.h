#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "daemon/filer/path.h"
#include "daemon/vfs/node.h"

namespace sw {

// The nodes that the kernel knows, and their names. Safe from any thread; no call waits for the cluster.
//
// SeaweedFS finds files only by path, so this is what a successor process would need. It is therefore plain values
// joined by numbers, and changes only here; a Node is just a cache that a lookup can refill.
class NodeTable {
 public:
  struct Name {
    NodeId parent{};
    std::string text;

    auto operator<=>(const Name&) const = default;
  };

  struct Place {
    Name name;
    FilerPath path;
  };

  NodeTable(FilerPath root_path, std::shared_ptr<Node> root);

  // kStale if the number is unknown.
  Result<std::shared_ptr<Node>> node(NodeId id) const;

  // One of the node's names. kStale if it, or a folder above it, has none left.
  Result<Place> place(NodeId id) const;

  // The node for an entry that the filer, asked at `asked_at`, showed in `parent`, with one more reference.
  // A name that has changed here since then is left as it is.
  Result<std::shared_ptr<Node>> bind(NodeId parent, const Entry& entry, Instant asked_at);

  // The filer, asked at `asked_at`, no longer had this name's node there.
  void unbind(const Name& name, Instant asked_at);

  // Gives up references. A node leaves when it has neither references nor children.
  void forget(NodeId id, std::uint64_t count);

 private:
  struct Record {
    std::uint64_t references = 0;
    std::uint64_t children = 0;
    std::vector<Name> names;  // several only for hard links
    std::string hard_link_id;
    std::shared_ptr<Node> node;
  };

  struct Binding {
    NodeId node{};
    Instant since;
  };

  Record& record_for(const Entry& entry, std::uint64_t parent_inode, Instant asked_at);
  void add_name(Record& record, const Name& name, Instant since);
  NodeId remove_name(const Name& name);
  void collect(NodeId id);

  const FilerPath root_path_;

  mutable std::mutex mutex_;
  std::unordered_map<NodeId, Record> records_;
  std::map<Name, Binding> bindings_;
  std::unordered_map<std::string, NodeId> by_hard_link_;
  std::uint64_t last_id_ = raw(kRootNode);
};

}  // namespace sw
