#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "daemon/frontend/kmod/wire.h"
#include "daemon/vfs/tree.h"

namespace sw::kmod {

// A node that the module may have cached, and what it may believe of it. Safe from any thread.
class Inode {
 public:
  Inode(std::shared_ptr<Node> node, InodeNumber number) : node_(std::move(node)), number_(number) {}

  Node& node() const { return *node_; }
  NodeId id() const { return node_->id(); }
  InodeNumber number() const { return number_; }

  // The module takes the size from some replies for certain, and from a lookup or a listing only if it no longer had
  // the inode.
  void told_size(std::uint64_t size);
  void offered_size(std::uint64_t size);
  void written_to(std::uint64_t end);
  bool knows_size(std::uint64_t size) const;

  bool thinks_longer_than(std::uint64_t size) const;

  // Whether the module would not ask for `range` of a file of `size`, but might with a size that it had for this one.
  bool explains_overread(ByteRange range, std::uint64_t size) const;

  void read_to(std::uint64_t end);
  std::uint64_t read_end() const;

  // Whether a reader that was part of the way through it would ask for `offset` next. Such a reader gives up at an
  // error, so this ends a few seconds after the first yes.
  bool expects_read_at(std::uint64_t offset, Instant now);

  // The folders in which it was last given a name.
  void named_in(InodeNumber folder);
  std::vector<InodeNumber> folders() const;

  // When another client last changed it.
  std::atomic<Instant> changed_at{};

  // A push would make the module ignore the reply to a change of attributes, so none is sent before this.
  std::atomic<Instant> quiet_until{};

  // It has been written to, and no close has followed.
  std::atomic<bool> writing = false;

 private:
  const std::shared_ptr<Node> node_;
  const InodeNumber number_;

  mutable std::mutex mutex_;
  std::uint64_t latest_size_ = 0;
  std::uint64_t largest_size_ = 0;
  std::uint64_t read_end_ = 0;
  std::optional<Instant> reader_came_at_;
  std::vector<InodeNumber> folders_;
};

using InodePtr = std::shared_ptr<Inode>;

// Numbers the nodes for the module. Two files under one number would share their size and their pages, and stored
// numbers need not be unique, so the second to come gets another. Safe from any thread; it must outlive its inodes.
class Inodes {
 public:
  explicit Inodes(Tree& tree);

  const InodePtr& root() const { return root_; }

  // Takes over the reference that came with `found`. It asks the filer only if two nodes have one number.
  Result<InodePtr> adopt(const Attributes& found);

  // Null if the module does not know it.
  InodePtr find(NodeId id) const;
  std::vector<InodePtr> all() const;

 private:
  InodePtr holder_of(InodeNumber number) const;
  bool has_become(Node& earlier, const Node& later);
  void drop(const Inode& inode);

  Tree& tree_;
  const InodePtr root_;

  mutable std::mutex mutex_;
  std::unordered_map<NodeId, std::weak_ptr<Inode>> by_node_;
  std::unordered_map<InodeNumber, std::weak_ptr<Inode>> by_number_;
};

}  // namespace sw::kmod
