#pragma once

#include <optional>

#include "daemon/vfs/committer.h"
#include "daemon/vfs/space.h"
#include "daemon/vfs/tree.h"

namespace sw {

// Changes attributes, sizes and extended attributes. Each call is committed before it returns, except one by the thread
// that is still making the file: `cp -a` and tar set its attributes before they close it, and that close commits all at
// once. Safe from any thread.
class AttributeEditor {
 public:
  // All of a node's extended attributes together: the list of their names, and names and values.
  static constexpr std::size_t kMaxXattrNameBytes = 64 * kKiB;
  static constexpr std::size_t kMaxXattrBytes = 256 * kKiB;

  AttributeEditor(Tree& tree, Committer& committer, Space& space, const VfsOptions& options, const Clock& clock)
      : tree_(tree), committer_(committer), space_(space), options_(options), clock_(clock) {}

  Result<Attributes> update(NodeId id, const AttributeUpdate& update, Caller caller = kUnknownCaller);

  // What fallocate does, except that no room is set aside. A zeroed range is a hole too.
  Status allocate(NodeId id, ByteRange range, Allocation how);

  Result<std::string> xattr(NodeId id, std::string_view name);
  Result<std::string> xattr_names(NodeId id);  // each ends in a NUL
  Status set_xattr(NodeId id, std::string_view name, std::string_view value, XattrMode mode,
                   Caller caller = kUnknownCaller);
  Status remove_xattr(NodeId id, std::string_view name);
  Status set_acl(NodeId id, const AclUpdate& change, Caller caller);

 private:
  Status check_xattr_name(std::string_view name) const;

  // Needs node.write_mutex().
  void hold(const std::shared_ptr<Node>& node, const std::function<void(Node::Pending&, HeldAttributes&)>& change);

  Tree& tree_;
  Committer& committer_;
  Space& space_;
  const VfsOptions& options_;
  const Clock& clock_;
};

}  // namespace sw
