#include "daemon/frontend/fuse/operations.h"

#include <sys/statvfs.h>

#include <vector>

#include "daemon/frontend/posix.h"

namespace sw::fuse {
namespace {

constexpr unsigned kMostBackgroundRequests = 64;

Vfs& vfs(fuse_req_t request) {
  return *static_cast<Context*>(::fuse_req_userdata(request))->vfs;
}

double seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

void reply_error(fuse_req_t request, const Error& error) {
  ::fuse_reply_err(request, errno_for(error));
}

// Sends the error, or has `send` reply with the value.
template <typename T, typename Send>
void reply(fuse_req_t request, const Result<T>& result, Send send) {
  if (result) {
    send(*result);
  } else {
    reply_error(request, result.error());
  }
}

fuse_entry_param to_entry(const Attributes& attributes) {
  return {.ino = raw(attributes.node),
          .attr = to_stat(attributes),
          .attr_timeout = seconds(attributes.valid_for),
          .entry_timeout = seconds(attributes.valid_for)};
}

void reply_entry(fuse_req_t request, const Result<Attributes>& result) {
  reply(request, result, [&](const Attributes& attributes) {
    Tree& tree = vfs(request).tree;
    const fuse_entry_param entry = to_entry(attributes);
    if (::fuse_reply_entry(request, &entry) != 0) tree.forget(attributes.node, 1);
  });
}

// A size of 0 asks how long the value is.
void reply_sized(fuse_req_t request, std::string_view value, std::size_t size) {
  if (size == 0) {
    ::fuse_reply_xattr(request, value.size());
  } else if (value.size() > size) {
    ::fuse_reply_err(request, ERANGE);
  } else {
    ::fuse_reply_buf(request, value.data(), value.size());
  }
}

void on_init(void* /*context*/, fuse_conn_info* connection) {
  // We know when a file's bytes have changed; an mtime in whole seconds does not.
  connection->want &= ~static_cast<unsigned>(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ);
  connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
  connection->max_write = kLargestTransfer;
  connection->max_background = kMostBackgroundRequests;
}

void on_lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
  reply_entry(request, vfs(request).tree.lookup(NodeId{parent}, name));
}

void on_forget(fuse_req_t request, fuse_ino_t node, std::uint64_t count) {
  vfs(request).tree.forget(NodeId{node}, count);
  ::fuse_reply_none(request);
}

void on_forget_multi(fuse_req_t request, std::size_t count, fuse_forget_data* nodes) {
  for (const auto& node : std::span(nodes, count)) vfs(request).tree.forget(NodeId{node.ino}, node.nlookup);
  ::fuse_reply_none(request);
}

void on_getattr(fuse_req_t request, fuse_ino_t node, fuse_file_info* /*file*/) {
  reply(request, vfs(request).tree.attributes(NodeId{node}), [&](const Attributes& attributes) {
    const struct stat status = to_stat(attributes);
    ::fuse_reply_attr(request, &status, seconds(attributes.valid_for));
  });
}

void on_readlink(fuse_req_t request, fuse_ino_t node) {
  reply(request, vfs(request).tree.metadata(NodeId{node}),
        [&](const auto& metadata) { ::fuse_reply_readlink(request, metadata->symlink_target.c_str()); });
}

void on_getxattr(fuse_req_t request, fuse_ino_t node, const char* name, std::size_t size) {
  reply(request, vfs(request).tree.metadata(NodeId{node}), [&](const auto& metadata) {
    if (const auto found = metadata->xattrs.find(name); found != metadata->xattrs.end()) {
      reply_sized(request, found->second, size);
    } else {
      ::fuse_reply_err(request, ENODATA);
    }
  });
}

void on_listxattr(fuse_req_t request, fuse_ino_t node, std::size_t size) {
  reply(request, vfs(request).tree.metadata(NodeId{node}), [&](const auto& metadata) {
    std::string names;
    for (const auto& [name, value] : metadata->xattrs) {
      if (!name.empty()) names.append(name.c_str()).push_back('\0');
    }
    reply_sized(request, names, size);
  });
}

void on_statfs(fuse_req_t request, fuse_ino_t /*node*/) {
  reply(request, vfs(request).filer.capacity(), [&](const Capacity& capacity) {
    constexpr std::uint64_t kBlock = 4096;
    constexpr std::uint64_t kFreeFiles = 1U << 31;  // SeaweedFS has no such limit
    struct statvfs status{};
    status.f_bsize = status.f_frsize = kBlock;
    status.f_blocks = std::max(capacity.total_bytes, capacity.used_bytes) / kBlock;
    status.f_bfree = status.f_bavail = status.f_blocks - capacity.used_bytes / kBlock;
    status.f_files = capacity.needles + kFreeFiles;
    status.f_ffree = status.f_favail = kFreeFiles;
    status.f_namemax = kLongestName;
    ::fuse_reply_statfs(request, &status);
  });
}

void on_open(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  Files& files = vfs(request).files;
  reply(request, files.open(NodeId{node}), [&](const Files::Opened& opened) {
    file->fh = raw(opened.handle);
    file->keep_cache = opened.keep_pages;
    file->noflush = 1;
    if (::fuse_reply_open(request, file) != 0) files.close(opened.handle);
  });
}

void on_read(fuse_req_t request, fuse_ino_t /*node*/, std::size_t size, off_t offset, fuse_file_info* file) {
  const ByteRange range{static_cast<std::uint64_t>(offset), size};
  reply(request, vfs(request).files.read(HandleId{file->fh}, range), [&](const ReadReply& data) {
    std::vector<iovec> vectors;
    for (const Bytes piece : data.pieces()) vectors.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
    ::fuse_reply_iov(request, vectors.data(), static_cast<int>(vectors.size()));
  });
}

void on_release(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
  vfs(request).files.close(HandleId{file->fh});
  ::fuse_reply_err(request, 0);
}

void on_opendir(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
  Directories& directories = vfs(request).directories;
  reply(request, directories.open(NodeId{node}), [&](HandleId handle) {
    file->fh = raw(handle);
    if (::fuse_reply_open(request, file) != 0) directories.close(handle);
  });
}

// With no room, this only measures.
std::size_t pack(fuse_req_t request, bool plus, std::span<char> room, const DirectoryItem& item) {
  const fuse_entry_param entry = to_entry(item.attributes);
  const auto next = static_cast<off_t>(item.next_position);
  return plus ? ::fuse_add_direntry_plus(request, room.data(), room.size(), item.name.c_str(), &entry, next)
              : ::fuse_add_direntry(request, room.data(), room.size(), item.name.c_str(), &entry.attr, next);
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
  reply(request, files.directories.read(HandleId{file->fh}, position, plus, reserve), [&](const auto& items) {
    std::vector<char> packed(size);
    std::size_t used = 0;
    for (const DirectoryItem& item : items) used += pack(request, plus, std::span(packed).subspan(used), item);
    if (::fuse_reply_buf(request, packed.data(), used) == 0) return;
    for (const DirectoryItem& item : items) files.tree.forget(item.attributes.node, 1);
  });
}

void on_releasedir(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
  vfs(request).directories.close(HandleId{file->fh});
  ::fuse_reply_err(request, 0);
}

}  // namespace

const fuse_lowlevel_ops& operations() {
  static const fuse_lowlevel_ops table{.init = on_init,
                                       .lookup = on_lookup,
                                       .forget = on_forget,
                                       .getattr = on_getattr,
                                       .readlink = on_readlink,
                                       .open = on_open,
                                       .read = on_read,
                                       .release = on_release,
                                       .opendir = on_opendir,
                                       .readdir = on_readdir<false>,
                                       .releasedir = on_releasedir,
                                       .statfs = on_statfs,
                                       .getxattr = on_getxattr,
                                       .listxattr = on_listxattr,
                                       .forget_multi = on_forget_multi,
                                       .readdirplus = on_readdir<true>};
  return table;
}

}  // namespace sw::fuse
