#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "common/base/mutex.h"
#include "daemon/frontend/kmod/wire.h"
#include "daemon/vfs/vfs.h"

namespace sw::kmod {

class Inode;
using InodePtr = std::shared_ptr<Inode>;

// A node that the module may have cached, and what it may believe of it. Safe from any thread.
class Inode {
 public:
  // What is known of the descriptor that wrote last.
  struct Writer {
    std::string path;  // empty if it is sure to use the file's present name
    std::optional<std::uint64_t> end;
    bool in_sequence = true;
    bool open = false;
    Instant last_seen;
  };

  Inode(NodeRef node, InodeNumber number, handover::StateStore* store);

  const NodeRef& node() const { return node_; }
  NodeId id() const { return node_.id(); }
  InodeNumber number() const { return number_; }

  // The module takes the size from some replies for certain, and from a lookup or a listing only if it no longer had
  // the inode. One that it has from an earlier daemon could be anything.
  void told_size(std::uint64_t size);
  void offered_size(std::uint64_t size);
  void size_unknown();
  bool thinks_longer_than(std::uint64_t size) const;

  // Whether the module would not ask for `range` of a file of `size`, but might with a size that it had for this one.
  bool explains_overread(ByteRange range, std::uint64_t size) const;

  void read_to(std::uint64_t end);
  std::uint64_t read_end() const;

  // Whether a reader that was part of the way through it would ask for `offset` next. Such a reader gives up at an
  // error, so this ends a few seconds after the first yes.
  bool expects_read_at(std::uint64_t offset, Instant now);

  Writer writer() const;
  bool writing() const;
  void writer_seen(std::string_view path, Instant now);
  void wrote(ByteRange range);
  void writer_moved();
  void writer_closed();

  // The directories in which it was last given a name.
  void named_in(const InodePtr& directory);
  std::vector<InodePtr> directories() const;

  std::atomic<Instant> made_at{};  // if it was made through this daemon
  std::atomic<Instant> told_at{};
  std::atomic<Instant> pushed_at{};

  // A push would make the module ignore the reply to a change of attributes, so none is sent before this.
  std::atomic<Instant> quiet_until{};

 private:
  const NodeRef node_;
  const InodeNumber number_;
  handover::Slot slot_;

  mutable Mutex mutex_;
  std::uint64_t latest_size_ SW_GUARDED_BY(mutex_) = 0;
  std::uint64_t largest_size_ SW_GUARDED_BY(mutex_) = 0;
  std::uint64_t read_end_ SW_GUARDED_BY(mutex_) = 0;
  std::optional<Instant> reader_came_at_ SW_GUARDED_BY(mutex_);
  std::unique_ptr<Writer> writer_ SW_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<Inode>> directories_ SW_GUARDED_BY(mutex_);
};

// Numbers the nodes for the module. Two files under one number would share their size and their pages, and stored
// numbers need not be unique, so the second to come gets another. Safe from any thread; it must outlive its inodes.
class Inodes {
 public:
  Inodes(Vfs& vfs, handover::StateStore& store);

  const InodePtr& root() const { return root_; }

  struct Adopted {
    InodePtr inode;
    bool moved = false;  // the module knows it under the name that it had before another client's rename
  };

  // Takes over the reference that came with `found`. It asks the filer only if two nodes have one number.
  Result<Adopted> adopt(const Attributes& found);

  // Null if the module does not know it.
  InodePtr find(NodeId id) const;
  InodePtr holder_of(InodeNumber number) const;
  std::vector<InodePtr> all() const;

 private:
  bool has_become(const NodeRef& earlier, const NodeRef& later);
  void drop(const Inode& inode);

  Vfs& vfs_;
  handover::StateStore& store_;
  const InodePtr root_;

  mutable Mutex mutex_;
  std::unordered_map<NodeId, std::weak_ptr<Inode>> by_node_ SW_GUARDED_BY(mutex_);
  std::unordered_map<InodeNumber, std::weak_ptr<Inode>> by_number_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::kmod
