#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>

#include "common/base/thread_pool.h"
#include "daemon/vfs/types.h"

struct fuse_session;

namespace sw::fuse {

// Tells the kernel what to drop from its caches; each call is KernelCache's of that name. Before start() and after
// stop() it sends nothing. Safe from any thread.
class Notifier {
 public:
  // Borrowed until stop().
  struct Channel {
    fuse_session* session = nullptr;
    int connection = -1;
    bool outlives_us = false;  // a keeper holds the connection
  };

  void start(Channel channel);

  // Sends what is queued. That may wait for a read, so requests must still be served.
  void stop();

  void drop_attributes(NodeId node);
  void drop_pages(NodeId node);
  void await_drops(NodeId node);
  Status drop_pages_now(NodeId node);
  void drop_name(NodeId parent, std::string name);
  void release(std::span<const UnusedNode> nodes);

 private:
  void send(const std::function<void()>& notify) const;
  void send_drop_pages(NodeId node) const;
  Status run_and_wait(std::function<void()> work);

  Channel channel_;
  std::atomic<bool> can_prune_ = true;

  std::mutex queued_mutex_;
  std::set<NodeId> queued_;
  std::multiset<NodeId> being_sent_;
  std::condition_variable_any sent_;

  std::shared_mutex mutex_;
  bool running_ = false;
  std::optional<ThreadPool> senders_;
};

}  // namespace sw::fuse
