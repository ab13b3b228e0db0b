#include "daemon/frontend/fuse/notifier.h"

#include <fuse_lowlevel.h>
#include <unistd.h>

#include <future>

#include "common/base/interrupt.h"
#include "daemon/frontend/fuse/connection.h"
#include "daemon/frontend/fuse/operations.h"

namespace sw::fuse {
namespace {

constexpr Duration kStep = std::chrono::milliseconds(20);  // of a wait that can be interrupted

}  // namespace

void Notifier::start(Channel channel) {
  const std::lock_guard lock(mutex_);
  channel_ = channel;
  name_senders_.emplace("fuse-names");
  page_senders_.emplace("fuse-pages");
  running_ = true;
}

void Notifier::stop() {
  {
    const std::lock_guard lock(mutex_);
    running_ = false;
  }
  page_senders_.reset();
  name_senders_.reset();
}

void Notifier::invalidate_attributes(NodeId node) {
  const std::shared_lock lock(mutex_);
  if (!running_) return;
  channel_.vfs->invalidate_attributes_with(
      node, [&] { ::fuse_lowlevel_notify_inval_inode(channel_.session, raw(node), -1, 0); });
}

void Notifier::invalidate_pages(NodeId node) {
  const std::shared_lock lock(mutex_);
  if (!running_) return;
  const MutexLock invalidations_lock(invalidations_mutex_);
  const auto [invalidations, added] = invalidations_.try_emplace(node, Invalidations{.done = last_ticket_});
  invalidations->second.asked = last_ticket_ = Ticket{raw(last_ticket_) + 1};
  if (added) page_senders_->submit([this, node] { send_pending_invalidations(node); });
}

void Notifier::send_pending_invalidations(NodeId node) {
  MutexLock lock(invalidations_mutex_);
  for (Invalidations& invalidations = invalidations_.at(node); invalidations.done < invalidations.asked;) {
    const Ticket covered = invalidations.asked;
    lock.unlock();
    send_page_invalidation(node);
    lock.lock();
    invalidations.done = covered;
    dropped_.notify_all();
  }
  invalidations_.erase(node);
}

Status Notifier::finish_invalidations(NodeId node, Duration timeout) {
  MutexLock lock(invalidations_mutex_);
  const auto pending = invalidations_.find(node);
  if (pending == invalidations_.end()) return {};
  const auto finished = [&, awaited = pending->second.asked]() SW_REQUIRES(invalidations_mutex_) {
    const auto invalidations = invalidations_.find(node);
    return invalidations == invalidations_.end() || invalidations->second.done >= awaited;
  };
  if (dropped_.wait_for(lock, current_interrupt(), timeout, finished)) return {};
  if (current_interrupt().stop_requested()) return interrupted_error();
  return fail(Errc::kTimedOut, "a file has changed, and a stalled read or write keeps its old pages in the kernel");
}

Status Notifier::invalidate_pages_now(NodeId node) {
  return run_and_wait(page_senders_, [this, node] { send_page_invalidation(node); });
}

void Notifier::invalidate_written_pages(NodeId node, ByteRange range, Duration timeout) {
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  const auto pages = ByteRange::between(range.offset / page * page, (range.end() + page - 1) / page * page);
  static_cast<void>(run_and_wait(page_senders_, [this, node, pages] { send_page_invalidation(node, pages); }, timeout));
}

void Notifier::invalidate_name(NodeId parent, std::string_view stored_name) {
  const std::shared_lock lock(mutex_);
  if (!running_) return;
  const MutexLock invalidations_lock(invalidations_mutex_);
  const Ticket ticket = last_ticket_ = Ticket{raw(last_ticket_) + 1};
  name_invalidations_.insert(ticket);
  name_senders_->submit([this, parent, name = decode_name(stored_name), ticket] {
    send([&] { ::fuse_lowlevel_notify_inval_entry(channel_.session, raw(parent), name.data(), name.size()); });
    const MutexLock sent(invalidations_mutex_);
    name_invalidations_.erase(ticket);
    dropped_.notify_all();
  });
}

void Notifier::await_name_invalidations() {
  MutexLock lock(invalidations_mutex_);
  dropped_.wait_for(lock, current_interrupt(), KernelCache::kInvalidationTimeout,
                    [&, awaited = last_ticket_]() SW_REQUIRES(invalidations_mutex_) {
                      return name_invalidations_.empty() || *name_invalidations_.begin() > awaited;
                    });
}

void Notifier::release(std::span<const UnusedNode> nodes) {
  if (nodes.empty()) return;
  std::vector known(nodes.begin(), nodes.end());
  for (UnusedNode& unused : known) unused.name = decode_name(unused.name);
  static_cast<void>(run_and_wait(name_senders_, [this, nodes = std::move(known)] {
    std::vector<std::uint64_t> numbers;
    numbers.reserve(nodes.size());
    for (const UnusedNode& unused : nodes) numbers.push_back(raw(unused.node));
    if (can_prune_ && prune(::fuse_session_fd(channel_.session), numbers)) return;
    can_prune_ = false;
    send([&] {
      for (const UnusedNode& unused : nodes) {
        // This is by force. A directory may be somebody's working directory, or have mounts in it.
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

void Notifier::send_page_invalidation(NodeId node, std::optional<ByteRange> part) const {
  const ByteRange range = part.value_or(ByteRange());  // no length means all
  channel_.vfs->invalidate_pages_with(node, part, [&] {
    send([&] {
      ::fuse_lowlevel_notify_inval_inode(channel_.session, raw(node), static_cast<off_t>(range.offset),
                                         static_cast<off_t>(range.length));
    });
  });
}

// On another thread, since the kernel's wait can't be interrupted.
Status Notifier::run_and_wait(std::optional<SenderPool>& senders, std::function<void()> work, Duration timeout) {
  const auto sent = std::make_shared<std::promise<void>>();
  const std::future<void> done = sent->get_future();
  {
    const std::shared_lock lock(mutex_);
    if (!running_) return Error{Errc::kNoLocks, "the mount is ending"};
    senders->submit([work = std::move(work), sent] {
      work();
      sent->set_value();
    });
  }
  for (Duration waited = kStep; done.wait_for(kStep) != std::future_status::ready; waited += kStep) {
    if (waited >= timeout) return fail(Errc::kTimedOut, "the kernel is waiting for a request");
    if (current_interrupt().stop_requested()) return interrupted_error();
  }
  return {};
}

}  // namespace sw::fuse
