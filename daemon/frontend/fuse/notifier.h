#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <shared_mutex>

#include "common/base/mutex.h"
#include "daemon/frontend/fuse/sender_pool.h"
#include "daemon/vfs/vfs.h"

struct fuse_session;

namespace sw::fuse {

// Tells the kernel what to invalidate in its caches; each call is KernelCache's of that name. Before start() and after
// stop() it sends nothing. Safe from any thread.
class Notifier {
 public:
  // Borrowed until stop().
  struct Channel {
    fuse_session* session = nullptr;
    Vfs* vfs = nullptr;  // which hears of each invalidation
    int connection = -1;
    bool outlives_us = false;  // a keeper holds the connection
  };

  void start(Channel channel);

  // Sends what is queued. That may wait for a read, so requests must still be served.
  void stop();

  void invalidate_attributes(NodeId node);
  void invalidate_pages(NodeId node);
  Status invalidate_pages_now(NodeId node);
  void invalidate_written_pages(NodeId node, ByteRange range, Duration timeout);
  void invalidate_name(NodeId parent, std::string_view stored_name);
  void await_name_invalidations();
  void release(std::span<const UnusedNode> nodes);

  // Returns once the invalidations of this node's pages that have been asked for by now are done; later ones don't hold
  // it up. They wait for reads and writes, so the caller must hold nothing that those need. kTimedOut after `timeout`.
  Status finish_invalidations(NodeId node, Duration timeout);

 private:
  // Invalidations are numbered as they are asked for. One of pages does for all of that file that were asked for before
  // it starts.
  enum class Ticket : std::uint64_t {};
  struct Invalidations {
    Ticket asked{};
    Ticket done{};
  };

  void send_pending_invalidations(NodeId node);
  void send(const std::function<void()>& notify) const;
  void send_page_invalidation(NodeId node, std::optional<ByteRange> part = {}) const;
  Status run_and_wait(std::optional<SenderPool>& senders, std::function<void()> work,
                      Duration timeout = Duration::max());

  Channel channel_;
  std::atomic<bool> can_prune_ = true;

  Mutex invalidations_mutex_;
  std::map<NodeId, Invalidations> invalidations_
      SW_GUARDED_BY(invalidations_mutex_);  // each has one sender, until all are done
  std::set<Ticket> name_invalidations_ SW_GUARDED_BY(invalidations_mutex_);
  Ticket last_ticket_ SW_GUARDED_BY(invalidations_mutex_){};
  std::condition_variable_any dropped_;

  std::shared_mutex mutex_;
  bool running_ = false;

  // Apart, since a name waits for its directory's lock, and a lookup can hold that while it waits for pages.
  std::optional<SenderPool> name_senders_;
  std::optional<SenderPool> page_senders_;
};

}  // namespace sw::fuse
