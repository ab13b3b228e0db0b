#include "daemon/vfs/node_ref.h"

#include "daemon/vfs/node.h"

namespace sw {

NodeId NodeRef::id() const {
  return node_->id();
}

FileKind NodeRef::kind() const {
  return node_->kind();
}

std::uint64_t NodeRef::inode() const {
  return node_->inode();
}

std::int64_t NodeRef::created() const {
  return node_->metadata()->created;
}

std::uint64_t NodeRef::size() const {
  return node_->size();
}

std::uint32_t NodeRef::links() const {
  return node_->metadata()->links;
}

bool NodeRef::removed() const {
  return node_->removed();
}

bool NodeRef::is_open() const {
  return node_->is_open();
}

bool NodeRef::has_uncommitted_writes() const {
  return node_->pending().writer != nullptr;
}

bool NodeRef::kernel_pages_current() const {
  return node_->kernel_pages_current();
}

std::uint64_t NodeRef::losses() const {
  return node_->lost_writes().count();
}

bool NodeRef::names_changed_since(Instant then) const {
  return node_->names_changed_since(then);
}

}  // namespace sw
