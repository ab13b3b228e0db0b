// The module's 22 operations. Private to this directory.
#pragma once

#include "daemon/frontend/kmod/listings.h"
#include "daemon/frontend/kmod/open_files.h"

namespace sw::kmod {

struct Context {
  Context(Vfs& system, Inodes& known, Pusher& sender, DirtyMarks& journal)
      : vfs(system),
        pusher(sender),
        marks(journal),
        paths(vfs, known, pusher),
        files(vfs, marks, pusher),
        listings(vfs, paths) {}

  // What a request that can come through a descriptor means by its path.
  Result<InodePtr> target(const Request& request) {
    SW_ASSIGN(const auto suspects, paths.suspects(request.path));
    return suspects.front();
  }

  Status check_writable() const {
    return vfs.options().read_only ? fail(Errc::kReadOnly, "the daemon was started with --read-only") : Status();
  }

  Vfs& vfs;
  Pusher& pusher;
  DirtyMarks& marks;
  Paths paths;
  OpenFiles files;
  Listings listings;
};

// One request and its answer.
struct Exchange {
  const Request& request;
  Reply reply;
  std::function<void()> undo;  // see Answer
};

using Handler = Status(Context& with, Exchange& call);

Handler on_lookup, on_readdir, on_create, on_mkdir, on_mknod, on_symlink, on_link, on_unlink, on_rmdir, on_rename;
Handler on_read, on_write, on_flush, on_release, on_lock;
Handler on_getattr, on_setattr, on_readlink, on_getxattr, on_setxattr, on_listxattr, on_statfs;

// The answer is built in `buffer`.
Answer serve(Context& with, const Request& request, MutableBytes buffer);

}  // namespace sw::kmod
