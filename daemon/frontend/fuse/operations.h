// Translates the kernel's requests to calls on the Vfs, and holds no policy.
#pragma once

#include <fuse_lowlevel.h>
#include <linux/fuse.h>

#include <atomic>
#include <functional>

#include "common/seaweed/name_encoding.h"
#include "daemon/frontend/fuse/backlog.h"
#include "daemon/frontend/fuse/notifier.h"
#include "daemon/frontend/fuse/repeats.h"
#include "daemon/frontend/posix.h"
#include "daemon/vfs/vfs.h"

namespace sw::fuse {

// What a session's user data points to.
struct Context {
  Vfs* vfs = nullptr;
  Notifier* notifier = nullptr;
  std::function<void(Bytes)> save_init;
  bool repeating_init = false;  // for libfuse's sake; the kernel has had its answer
  std::atomic<bool> init_answered = false;
  // The kernel starts with a root that only user 0 may enter, and ignores attributes that cross a notification. So
  // until it has shown that it has the root's, it is not told to drop them, and may not cache them.
  std::atomic<bool> kernel_has_root = false;
  std::atomic<std::uint64_t> lost_at_release = 0;  // files; no caller waits for a release
  Repeats repeats;
  Backlog backlog;

  [[nodiscard]] bool hears_of(NodeId node) const { return node != kRootNode || kernel_has_root; }
};

fuse_lowlevel_ops operations(const VfsOptions& options);

// Has libfuse call the operation, unless the request is left to the next daemon.
void process(fuse_session* session, Context& context, MutableBytes request);

// The bytes of the request that this thread is processing.
Bytes current_request();

// Reads bypass libfuse, which puts every request in one list under one lock.
void answer_read(Context& context, int connection, const fuse_in_header& header, const fuse_read_in& request);

// libfuse 3.14 does not know this one.
void answer_syncfs(Context& context, int connection, const fuse_in_header& header);

// Each is one file's share of the table.
void add_name_operations(fuse_lowlevel_ops& table);
void add_file_operations(fuse_lowlevel_ops& table);
void add_lock_operations(fuse_lowlevel_ops& table);
void add_attribute_operations(fuse_lowlevel_ops& table, const VfsOptions& options);

// What those files share. A request is gone once it has been answered.

inline Context& context(fuse_req_t request) {
  return *static_cast<Context*>(::fuse_req_userdata(request));
}
inline Vfs& vfs(fuse_req_t request) {
  return *context(request).vfs;
}
inline Caller caller_of(fuse_req_t request) {
  return Caller{::fuse_req_ctx(request)->pid};
}
inline Name name_in(fuse_ino_t parent, const char* name) {
  return {NodeId{parent}, encode_name(name)};
}
inline double seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// For the request that this thread is processing, which the kernel has come to by a path that ends at these nodes.
Repeats::Attempt attempt_of(fuse_req_t request, fuse_ino_t end, fuse_ino_t other_end = 0);

// Must come before any reply that gives the size of an existing file. The kernel pads a file's last page with zeros,
// and takes a larger size before it drops that page, so readers would get the zeros. Waits for reads and writes in
// flight.
Status make_ready_for(fuse_req_t request, const Attributes& attributes);

fuse_entry_param to_entry(const Attributes& attributes);

void reply_error(fuse_req_t request, const Error& error);
void reply_status(fuse_req_t request, const Status& status);

// Sends the error, or has `send` reply with the value.
template <typename T, typename Send>
void reply(fuse_req_t request, const Result<T>& result, Send send) {
  if (result) {
    send(*result);
  } else {
    reply_error(request, result.error());
  }
}

Creation creation_by(fuse_req_t request, mode_t mode);

}  // namespace sw::fuse
