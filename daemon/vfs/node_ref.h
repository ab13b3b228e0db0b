#pragma once

#include <memory>

#include "daemon/vfs/types.h"

namespace sw {

class Node;

// Shows a frontend what is known of a node, without asking the filer. Safe from any thread.
class NodeRef {
 public:
  NodeId id() const;
  FileKind kind() const;
  std::uint64_t inode() const;
  std::int64_t created() const;  // seconds

  // With unsent writes, and with a hidden name.
  std::uint64_t size() const;
  std::uint32_t links() const;

  // This mount has removed its last name.
  bool removed() const;

  bool is_open() const;
  bool has_uncommitted_writes() const;
  bool kernel_pages_current() const;

  // How often writes to it have been lost.
  std::uint64_t losses() const;

  // Whether this mount has made or removed a name in this directory.
  bool names_changed_since(Instant then) const;

 private:
  friend class Vfs;
  explicit NodeRef(std::shared_ptr<Node> node) : node_(std::move(node)) {}

  std::shared_ptr<Node> node_;
};

}  // namespace sw
