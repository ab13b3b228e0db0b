#include <climits>

#include "client/meta/acl.h"
#include "daemon/frontend/fuse/operations.h"

namespace sw::fuse {
namespace {

// Replies with what `fetch` gives.
template <typename Fetch>
void reply_attributes(fuse_req_t request, NodeId node, bool truncating, Fetch fetch) {
  const bool may_cache = context(request).hears_of(node);  // first, so that no change after the fetch goes untold
  reply(request, fetch(), [&](const Attributes& attributes) {
    // Until a truncate has its reply, the kernel writes no mapped page, and so can't drop one that has been changed. It
    // then drops the pages by itself.
    if (truncating)
      static_cast<void>(context(request).notifier->finish_invalidations(node, KernelCache::kInvalidationTimeout));
    const Status ready = truncating ? Status() : make_ready_for(request, attributes);
    if (!ready) return reply_error(request, ready.error());
    const struct stat status = to_stat(attributes);
    ::fuse_reply_attr(request, &status, may_cache ? seconds(attributes.valid_for) : 0);
  });
}

// A size of 0 asks how long the value is.
void reply_sized(fuse_req_t request, const Result<std::string>& result, std::size_t size) {
  reply(request, result, [&](const std::string& value) {
    if (size == 0) {
      ::fuse_reply_xattr(request, value.size());
    } else if (value.size() > size) {
      ::fuse_reply_err(request, ERANGE);
    } else {
      ::fuse_reply_buf(request, value.data(), value.size());
    }
  });
}

// For a change of attributes. It checks nothing unless the change is certain to have come by a path: fchmod and its kin
// look just like chmod, and the kernel does not repeat them.
Walk walk_to(fuse_req_t request, fuse_ino_t node, bool known_by_path = false) {
  const Walk walk = attempt_of(request, node).walk;
  return known_by_path || !vfs(request).may_be_open(NodeId{node}) ? walk : Walk();
}

void on_getattr(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  // Only a read or a seek names its handle.
  reply_attributes(request, NodeId{node}, false, [&] {
    Vfs& system = vfs(request);
    return file != nullptr ? system.attributes_for_read(NodeId{node}, HandleId{file->fh})
                           : system.attributes(NodeId{node});
  });
}

void on_setattr(fuse_req_t request, fuse_ino_t node, struct stat* given, int fields, fuse_file_info* file) {
  const auto has = [fields](int field) { return (fields & field) != 0; };
  // ftruncate alone names its handle.
  const Walk walk = walk_to(request, node, has(FUSE_SET_ATTR_SIZE) && file == nullptr);
  const Timestamp now = Timestamp::of(vfs(request).clock().wall_time());
  AttributeUpdate update;
  if (has(FUSE_SET_ATTR_MODE)) update.permissions = permissions_of(given->st_mode);
  if (has(FUSE_SET_ATTR_UID)) update.uid = given->st_uid;
  if (has(FUSE_SET_ATTR_GID)) update.gid = given->st_gid;
  if (has(FUSE_SET_ATTR_SIZE)) update.size = given->st_size;
  if (has(FUSE_SET_ATTR_MTIME)) update.modified = has(FUSE_SET_ATTR_MTIME_NOW) ? now : to_timestamp(given->st_mtim);
  if (has(FUSE_SET_ATTR_ATIME)) update.accessed = has(FUSE_SET_ATTR_ATIME_NOW) ? now : to_timestamp(given->st_atim);
  reply_attributes(request, NodeId{node}, update.size.has_value(),
                   [&] { return vfs(request).set_attributes(NodeId{node}, update, caller_of(request), walk); });
}

void on_readlink(fuse_req_t request, fuse_ino_t node) {
  reply(request, vfs(request).read_link(NodeId{node}),
        [&](const std::string& target) { ::fuse_reply_readlink(request, decode_name(target).c_str()); });
}

void on_getxattr(fuse_req_t request, fuse_ino_t node, const char* name, std::size_t size) {
  reply_sized(request, vfs(request).xattr(NodeId{node}, name), size);
}

void on_listxattr(fuse_req_t request, fuse_ino_t node, std::size_t size) {
  reply_sized(request, vfs(request).xattr_names(NodeId{node}), size);
}

bool caller_is_root_or_in(fuse_req_t request, gid_t group) {
  const fuse_ctx& caller = *::fuse_req_ctx(request);
  if (caller.uid == 0 || caller.gid == group) return true;
  std::vector<gid_t> groups(NGROUPS_MAX);
  groups.resize(std::clamp(::fuse_req_getgroups(request, NGROUPS_MAX, groups.data()), 0, NGROUPS_MAX));
  return std::ranges::count(groups, group) > 0;
}

void set_acl(fuse_req_t request, fuse_ino_t node, std::string_view name, std::string_view value) {
  const Walk walk = walk_to(request, node);
  const AclUpdate update{name, value, std::bind_front(caller_is_root_or_in, request)};
  reply_status(request, vfs(request).set_acl(NodeId{node}, update, caller_of(request), walk));
}

void on_setxattr(fuse_req_t request, fuse_ino_t node, const char* name, const char* value, std::size_t size,
                 int flags) {
  if (is_acl(name)) return set_acl(request, node, name, {value, size});
  const Walk walk = walk_to(request, node);
  const XattrMode mode = xattr_mode_of(static_cast<unsigned>(flags));
  reply_status(request, vfs(request).set_xattr(NodeId{node}, name, {value, size}, mode, caller_of(request), walk));
}

void on_removexattr(fuse_req_t request, fuse_ino_t node, const char* name) {
  if (is_acl(name)) return set_acl(request, node, name, {});
  const Walk walk = walk_to(request, node);
  reply_status(request, vfs(request).remove_xattr(NodeId{node}, name, walk));
}

void on_statfs(fuse_req_t request, fuse_ino_t /*node*/) {
  reply(request, vfs(request).capacity(), [&](const Capacity& capacity) {
    const struct statvfs status = to_statvfs(capacity);
    ::fuse_reply_statfs(request, &status);
  });
}

}  // namespace

void add_attribute_operations(fuse_lowlevel_ops& table, const VfsOptions& options) {
  table.getattr = on_getattr;
  table.setattr = on_setattr;
  table.readlink = on_readlink;
  table.statfs = on_statfs;
  if (!options.xattrs) return;  // the kernel then stops asking
  table.getxattr = on_getxattr;
  table.listxattr = on_listxattr;
  table.setxattr = on_setxattr;
  table.removexattr = on_removexattr;
}

}  // namespace sw::fuse
