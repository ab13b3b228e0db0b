#include "daemon/frontend/fuse/notifier.h"

#include <fuse_lowlevel.h>

#include <future>

#include "common/base/interrupt.h"
#include "daemon/frontend/fuse/connection.h"
#include "daemon/frontend/fuse/operations.h"

namespace sw::fuse {

void Notifier::start(Channel channel) {
  const std::lock_guard lock(mutex_);
  channel_ = channel;
  senders_.emplace("fuse-notify", 4);
  running_ = true;
}

void Notifier::stop() {
  {
    const std::lock_guard lock(mutex_);
    running_ = false;
  }
  senders_.reset();
}

void Notifier::drop_attributes(NodeId node) {
  const std::shared_lock lock(mutex_);
  if (running_) ::fuse_lowlevel_notify_inval_inode(channel_.session, raw(node), -1, 0);
}

void Notifier::drop_pages(NodeId node) {
  const std::shared_lock lock(mutex_);
  if (!running_) return;
  // One that has not started yet will do for this one too.
  if (const std::lock_guard queue_lock(queued_mutex_); !queued_.insert(node).second) return;
  senders_->submit([this, node] {
    std::unique_lock queue_lock(queued_mutex_);
    const auto mark = being_sent_.insert(queued_.extract(node));
    queue_lock.unlock();
    send_drop_pages(node);
    queue_lock.lock();
    being_sent_.erase(mark);
    sent_.notify_all();
  });
}

void Notifier::await_drops(NodeId node) {
  // One that takes longer is waiting for a read, and has dropped the attributes already.
  constexpr auto kPatience = std::chrono::seconds(1);
  std::unique_lock lock(queued_mutex_);
  sent_.wait_for(lock, current_interrupt(), kPatience,
                 [&] { return !queued_.contains(node) && !being_sent_.contains(node); });
}

Status Notifier::drop_pages_now(NodeId node) {
  return run_and_wait([this, node] { send_drop_pages(node); });
}

void Notifier::drop_name(NodeId parent, std::string name) {
  const std::shared_lock lock(mutex_);
  if (!running_) return;
  senders_->submit([this, parent, name = std::move(name)] {
    send([&] { ::fuse_lowlevel_notify_inval_entry(channel_.session, raw(parent), name.data(), name.size()); });
  });
}

void Notifier::release(std::span<const UnusedNode> nodes) {
  if (nodes.empty()) return;
  static_cast<void>(run_and_wait([this, nodes = std::vector(nodes.begin(), nodes.end())] {
    std::vector<std::uint64_t> numbers;
    numbers.reserve(nodes.size());
    for (const UnusedNode& unused : nodes) numbers.push_back(raw(unused.node));
    if (can_prune_ && prune(::fuse_session_fd(channel_.session), numbers)) return;
    can_prune_ = false;
    send([&] {
      for (const UnusedNode& unused : nodes) {
        // This is by force. A folder may be somebody's working directory, or have mounts in it.
        if (unused.kind == FileKind::kDirectory) continue;
        ::fuse_lowlevel_notify_inval_entry(channel_.session, raw(unused.parent), unused.name.data(),
                                           unused.name.size());
      }
    });
  }));
}

// For a notification that can wait for a request.
void Notifier::send(const std::function<void()>& notify) const {
  if (!channel_.outlives_us) return notify();
  notify_apart(channel_.connection, ::fuse_session_fd(channel_.session), notify);
}

void Notifier::send_drop_pages(NodeId node) const {
  send([&] { ::fuse_lowlevel_notify_inval_inode(channel_.session, raw(node), 0, 0); });
}

// On another thread, since the kernel's wait can't be interrupted.
Status Notifier::run_and_wait(std::function<void()> work) {
  const auto sent = std::make_shared<std::promise<void>>();
  const std::future<void> done = sent->get_future();
  {
    const std::shared_lock lock(mutex_);
    if (!running_) return Error{Errc::kNoLocks, "the mount is ending"};
    senders_->submit([work = std::move(work), sent] {
      work();
      sent->set_value();
    });
  }
  while (done.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (current_interrupt().stop_requested()) return interrupted_error();
  }
  return {};
}

}  // namespace sw::fuse
