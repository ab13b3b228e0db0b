#include <cstdio>
#include <vector>

#include "daemon/frontend/fuse/operations.h"
#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {
namespace {

void reply_entry(fuse_req_t request, const Result<Attributes>& result) {
  reply(request, result, [&](const Attributes& attributes) {
    Vfs& system = vfs(request);
    if (const Status ready = make_ready_for(request, attributes); !ready) {
      system.forget(attributes.node);
      return reply_error(request, ready.error());
    }
    const fuse_entry_param entry = to_entry(attributes);
    if (::fuse_reply_entry(request, &entry) != 0) system.forget(attributes.node);
  });
}

void on_lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
  Vfs& system = vfs(request);
  Repeats& repeats = context(request).repeats;
  const fuse_in_header header = header_of(current_request());
  const Walk walk = repeats.begin_lookup(header, name, system.clock().now());
  const auto [found, may_be_cached, missing_for] = system.lookup(name_in(parent, name), walk);
  if (may_be_cached && found.failed_with(Errc::kStale)) {
    repeats.refuse(header, system.clock().now(), Repeats::Revalidation::kPossible);
    ::fuse_reply_err(request, errno_for(found.error()));
    return;
  }
  repeats.end_lookup(header, found ? found->node : NodeId{}, system.clock().now());
  if (!found.failed_with(Errc::kNotFound) || missing_for == Duration::zero()) return reply_entry(request, found);
  const fuse_entry_param absent{.entry_timeout = seconds(missing_for)};
  ::fuse_reply_entry(request, &absent);
}

void on_forget(fuse_req_t request, fuse_ino_t node, std::uint64_t count) {
  vfs(request).forget(NodeId{node}, count);
  ::fuse_reply_none(request);
}

void on_forget_multi(fuse_req_t request, std::size_t count, fuse_forget_data* nodes) {
  for (const auto& node : std::span(nodes, count)) vfs(request).forget(NodeId{node.ino}, node.nlookup);
  ::fuse_reply_none(request);
}

void on_mknod(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, dev_t device) {
  const Walk walk = attempt_of(request, parent).walk;
  Creation creation = creation_by(request, mode);
  creation.device = static_cast<std::uint32_t>(device);
  reply_entry(request, vfs(request).make(name_in(parent, name), creation, walk));
}

void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
  on_mknod(request, parent, name, S_IFDIR | mode, 0);
}

void on_symlink(fuse_req_t request, const char* target, fuse_ino_t parent, const char* name) {
  const Walk walk = attempt_of(request, parent).walk;
  Creation creation = creation_by(request, S_IFLNK | 0777);
  creation.symlink_target = encode_name(target);
  reply_entry(request, vfs(request).make(name_in(parent, name), creation, walk));
}

void on_link(fuse_req_t request, fuse_ino_t node, fuse_ino_t parent, const char* name) {
  const Walk walk = attempt_of(request, node, parent).walk;
  reply_entry(request, vfs(request).link(NodeId{node}, name_in(parent, name), walk));
}

void on_unlink(fuse_req_t request, fuse_ino_t parent, const char* name) {
  const Walk walk = attempt_of(request, parent).walk;
  reply_status(request, vfs(request).unlink(name_in(parent, name), walk));
}

void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char* name) {
  const Walk walk = attempt_of(request, parent).walk;
  reply_status(request, vfs(request).remove_directory(name_in(parent, name), walk));
}

void on_rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent, const char* new_name,
               unsigned flags) {
  const auto [repeatable, walk] = attempt_of(request, parent, new_parent);
  if ((flags & ~RENAME_NOREPLACE) != 0) return reply_error(request, {Errc::kInvalid, "SeaweedFS can't exchange names"});
  const RenameOptions how{.may_replace = flags == 0, .repeatable = repeatable};
  reply_status(request, vfs(request).rename(name_in(parent, name), name_in(new_parent, new_name), how, walk));
}

void on_fsyncdir(fuse_req_t request, fuse_ino_t node, int /*data_only*/, fuse_file_info* /*file*/) {
  reply_status(request, vfs(request).sync_directory(NodeId{node}));
}

void on_opendir(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  const Walk walk = attempt_of(request, node).walk;
  Vfs& system = vfs(request);
  reply(request, system.open_directory(NodeId{node}, walk), [&](HandleId handle) {
    file->fh = raw(handle);
    if (::fuse_reply_open(request, file) != 0) system.close_directory(handle);
  });
}

// With no room, this only measures.
std::size_t pack(fuse_req_t request, bool plus, std::span<char> room, const DirectoryItem& item) {
  const fuse_entry_param entry = to_entry(item.attributes);
  const auto next = static_cast<off_t>(item.next_position);
  const std::string name = decode_name(item.name);
  return plus ? ::fuse_add_direntry_plus(request, room.data(), room.size(), name.c_str(), &entry, next)
              : ::fuse_add_direntry(request, room.data(), room.size(), name.c_str(), &entry.attr, next);
}

// The kernel can do without an item's node, and looks it up if it needs it.
DirectoryItem made_ready(fuse_req_t request, DirectoryItem item) {
  if (make_ready_for(request, item.attributes)) return item;
  vfs(request).forget(item.attributes.node);
  item.attributes = {.inode = item.attributes.inode, .kind = item.attributes.kind};
  return item;
}

template <bool plus>
void on_readdir(fuse_req_t request, fuse_ino_t /*node*/, std::size_t size, off_t offset, fuse_file_info* file) {
  Vfs& files = vfs(request);
  std::size_t reserved = 0;
  const auto reserve = [&](std::string_view name) {
    reserved += pack(request, plus, {}, {.name = std::string(name)});
    return reserved <= size;
  };
  const auto position = static_cast<std::uint64_t>(offset);
  auto listed = files.read_directory(HandleId{file->fh}, position, plus, reserve);
  if (listed && plus) {
    for (DirectoryItem& item : *listed) item = made_ready(request, std::move(item));
  }
  reply(request, listed, [&](const auto& items) {
    std::vector<char> packed(size);
    std::size_t used = 0;
    for (const DirectoryItem& item : items) used += pack(request, plus, std::span(packed).subspan(used), item);
    if (::fuse_reply_buf(request, packed.data(), used) == 0) return;
    for (const DirectoryItem& item : items) files.forget(item.attributes.node);
  });
}

void on_releasedir(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
  vfs(request).close_directory(HandleId{file->fh});
  ::fuse_reply_err(request, 0);
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& table) {
  table.lookup = on_lookup;
  table.forget = on_forget;
  table.forget_multi = on_forget_multi;
  table.mknod = on_mknod;
  table.mkdir = on_mkdir;
  table.symlink = on_symlink;
  table.link = on_link;
  table.unlink = on_unlink;
  table.rmdir = on_rmdir;
  table.rename = on_rename;
  table.opendir = on_opendir;
  table.fsyncdir = on_fsyncdir;
  table.releasedir = on_releasedir;
  table.readdir = on_readdir<false>;
  table.readdirplus = on_readdir<true>;
}

}  // namespace sw::fuse
