#include "daemon/vfs/attribute_editor.h"

#include <sys/stat.h>

#include "client/meta/acl.h"
#include "common/base/interrupt.h"

namespace sw {
namespace {

constexpr std::uint16_t kSetIds = 06000;

Error no_attribute() {
  return {Errc::kNoAttribute, "no such attribute"};
}

Status check_xattr_room(const Metadata& metadata) {
  std::size_t names = 0;
  std::size_t values = 0;
  for (const auto& [name, value] : metadata.xattrs) {
    names += name.size() + 1;
    values += value.size();
  }
  if (names > AttributeEditor::kMaxXattrNameBytes || names + values > AttributeEditor::kMaxXattrBytes) {
    return fail(Errc::kNoSpace, "no room for more extended attributes");
  }
  return {};
}

}  // namespace

Result<Attributes> AttributeEditor::update(NodeId id, const AttributeUpdate& update, Caller caller) {
  if (update.size > kMaxWritableFileSize) return file_too_large();
  const auto edit = [&](Metadata& metadata) -> Status {
    // The kernel asks for this too, but only if it knows of the privilege, which another host may just have set.
    if (update.uid || update.gid) metadata.permissions &= ~metadata.privileges();
    if (update.permissions) set_permissions(metadata, *update.permissions);
    metadata.uid = update.uid.value_or(metadata.uid);
    metadata.gid = update.gid.value_or(metadata.gid);
    metadata.modified = update.modified.value_or(metadata.modified);
    metadata.accessed = update.accessed.value_or(metadata.accessed);
    return {};
  };
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  SW_ASSIGN(const auto lock, lock_interruptibly(node->write_mutex()));
  // A privilege must be stored in its turn, for a later chown to clear it, and a mode together with its ACL.
  const bool mode_may_wait =
      !update.permissions || ((*update.permissions & kSetIds) == 0 && !node->metadata()->xattrs.contains(kAccessAcl));
  if (node->is_being_created_by(caller) && !update.size && mode_may_wait) {
    hold(node, [&, shown = node->metadata()](Node::Pending& pending, HeldAttributes& held) {
      if (update.permissions) held.permissions.set(shown->permissions, *update.permissions);
      if (update.uid) held.uid.set(shown->uid, *update.uid);
      if (update.gid) held.gid.set(shown->gid, *update.gid);
      if (update.accessed) held.accessed.set(shown->accessed, *update.accessed);
      if (!update.modified) return;
      pending.modified = update.modified;
      pending.modified_before = shown->modified;
    });
  } else {
    SW_TRY(committer_.change(
        *node, {.edit = edit, .content = {.new_size = update.size}, .sets_mode = update.permissions.has_value()}));
  }
  if (update.size) node->kernel_changed_pages(ByteRange::between(*update.size, kMaxFileSize));
  if (update.modified && !update.size) node->pin_mtime(true);
  return update.size ? node->report_truncated(clock_.now()) : node->report(clock_.now());
}

void AttributeEditor::hold(const std::shared_ptr<Node>& node,
                           const std::function<void(Node::Pending&, HeldAttributes&)>& change) {
  Node::Pending pending = node->pending();
  HeldAttributes held = pending.held ? *pending.held : HeldAttributes();
  held.changed = Timestamp::of(clock_.wall_time());
  change(pending, held);
  pending.held = std::make_shared<const HeldAttributes>(std::move(held));
  node->set_pending(std::move(pending), 0);
  committer_.schedule(node);
}

Status AttributeEditor::allocate(NodeId id, ByteRange range, Allocation how) {
  if (range.end() > kMaxWritableFileSize && !how.hole) return file_too_large();
  const ByteRange zeroed = how.zero || how.hole ? range : ByteRange{};
  const std::uint64_t min_size = how.keep_size ? 0 : range.end();
  if (zeroed.empty() && min_size == 0) return {};
  if (zeroed.empty()) SW_TRY(space_.check_quota());
  SW_TRY(committer_.change(id, {.content = {.erased = zeroed, .min_size = min_size}}));
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  node->kernel_changed_pages(zeroed);
  node->kernel_extended_to(min_size);
  return {};
}

// Storing an ACL without enforcing it would leave cp -a with the wrong mode.
Status AttributeEditor::check_xattr_name(std::string_view name) const {
  if (options_.acls && is_acl(name)) return {};
  const std::string_view space = name.substr(0, name.find('.') + 1);
  if (!options_.xattrs || (space != "user." && space != "trusted." && space != "security.")) {
    return fail(Errc::kUnsupported, "no such kind of attribute");
  }
  if (name == space) return fail(Errc::kInvalid, "an attribute needs a name");
  return {};
}

Result<std::string> AttributeEditor::xattr(NodeId id, std::string_view name) {
  SW_TRY(check_xattr_name(name));
  SW_ASSIGN(const auto metadata, tree_.metadata(id));
  const auto found = metadata->xattrs.find(name);
  if (found == metadata->xattrs.end()) return no_attribute();
  return found->second;
}

Result<std::string> AttributeEditor::xattr_names(NodeId id) {
  SW_ASSIGN(const auto metadata, tree_.metadata(id));
  std::string names;
  for (const auto& [name, value] : metadata->xattrs) {
    if (check_xattr_name(name) && name.find('\0') == std::string::npos) names.append(name).push_back('\0');
  }
  return names;
}

Status AttributeEditor::set_xattr(NodeId id, std::string_view name, std::string_view value, XattrMode mode,
                                  Caller caller) {
  SW_TRY(check_xattr_name(name));
  if (!is_utf8(name)) return fail(Errc::kBadEncoding, "an attribute's name must be UTF-8");
  const auto edit = [&](Metadata& metadata) -> Status {
    const bool exists = metadata.xattrs.contains(name);
    if (exists && mode == XattrMode::kCreate) return fail(Errc::kExists, "the attribute exists");
    if (!exists && mode == XattrMode::kReplace) return no_attribute();
    metadata.xattrs.insert_or_assign(std::string(name), std::string(value));
    return check_xattr_room(metadata);
  };
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  SW_ASSIGN(const auto lock, lock_interruptibly(node->write_mutex()));
  // The other modes are promises about what every client has stored, and other kinds of attribute give privileges.
  const bool may_wait =
      mode == XattrMode::kAny && name.starts_with("user.") && !node->metadata()->xattrs.contains(name);
  if (!may_wait || !node->is_being_created_by(caller)) return committer_.change(*node, {.edit = edit});
  Metadata trial = *node->metadata();
  SW_TRY(edit(trial));
  hold(node, [&](Node::Pending& /*pending*/, HeldAttributes& held) { held.new_xattrs.emplace(name, value); });
  return {};
}

Status AttributeEditor::remove_xattr(NodeId id, std::string_view name) {
  SW_TRY(check_xattr_name(name));
  SW_TRY(committer_.change(id, {.edit = [&](Metadata& metadata) -> Status {
                             return metadata.xattrs.erase(std::string(name)) > 0 ? Status() : no_attribute();
                           }}));
  return {};
}

Status AttributeEditor::set_acl(NodeId id, const AclUpdate& change, Caller caller) {
  if (change.value.empty()) {
    const Status removed = remove_xattr(id, change.name);
    return removed.failed_with(Errc::kNoAttribute) ? Status() : removed;
  }
  SW_TRY(check_xattr_name(change.name));
  SW_ASSIGN(const Acl acl, Acl::parse(change.value));
  if (change.name == kDefaultAcl) return set_xattr(id, change.name, change.value, XattrMode::kAny);

  // This is how cp -a sets a plain mode, which should cost no more than a chmod.
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  const auto known = node->metadata();
  if (!acl.is_extended() && node->is_being_created_by(caller) && known->permissions <= ACCESSPERMS &&
      !known->xattrs.contains(kAccessAcl)) {
    SW_TRY(update(id, {.permissions = acl.permissions()}, caller));
    return {};
  }
  const auto edit = [&](Metadata& metadata) -> Status {
    set_access_acl(metadata, acl);
    if ((metadata.permissions & S_ISGID) != 0 && !change.may_keep_set_gid(metadata.gid))
      metadata.permissions &= ~S_ISGID;
    return check_xattr_room(metadata);
  };
  SW_TRY(committer_.change(id, {.edit = edit, .sets_mode = true}));
  return {};
}

}  // namespace sw
