#include "daemon/vfs/locks/lock_waiters.h"

#include "common/base/interrupt.h"
#include "common/base/start_thread.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxFilesAtOnce = 16;
constexpr Duration kMinPause = 2ms;
constexpr Duration kMaxPause = 100ms;

Error unmounting() {
  return {Errc::kNoLocks, "the mount is ending"};
}

}  // namespace

struct LockWaiters::Waiter {
  enum class State { kWaiting, kTrying, kEnded };

  FileLock wanted;
  std::stop_token cancel;
  Done done;
  State state = State::kWaiting;  // under mutex_
  bool refused = false;           // only for the round that is running
};

LockWaiters::LockWaiters(Calls calls, const Clock& clock)
    : calls_(std::move(calls)),
      clock_(clock),
      workers_(std::in_place, "lock-wait", kMaxFilesAtOnce),
      scheduler_(start_thread([this] { schedule(); })) {}

void LockWaiters::add(NodeId node, const FileLock& wanted, const std::stop_token& cancel, Done done) {
  MutexLock lock(mutex_);
  if (stopping_) {
    lock.unlock();
    return done(unmounting());
  }
  queues_[node].waiters.push_back(std::make_shared<Waiter>(Waiter{wanted, cancel, std::move(done)}));
  lock.unlock();
  wake(node);
}

void LockWaiters::wake(NodeId node) {
  const MutexLock lock(mutex_);
  const auto found = queues_.find(node);
  if (found == queues_.end()) return;
  found->second.due = {};
  found->second.pause = kMinPause;
  changed_.notify_one();
}

void LockWaiters::stop() {
  if (const MutexLock lock(mutex_); std::exchange(stopping_, true)) return;
  changed_.notify_one();
  scheduler_.join();
  workers_.reset();
  MutexLock lock(mutex_);
  const auto queues = std::exchange(queues_, {});
  lock.unlock();
  for (const auto& [node, queue] : queues) {
    for (const auto& waiter : queue.waiters) {
      if (waiter->state != Waiter::State::kEnded) waiter->done(unmounting());
    }
  }
}

// Never calls the filer, so a cancelled wait ends within the longest pause whatever the workers wait for.
void LockWaiters::schedule() {
  name_this_thread("lock-queue");
  MutexLock lock(mutex_);
  while (!stopping_) {
    const Instant now = clock_.now();
    Duration sleep = kMaxPause;
    std::vector<std::shared_ptr<Waiter>> cancelled;
    for (auto& [node, queue] : queues_) {
      std::erase_if(queue.waiters, [&](const auto& waiter) {
        if (waiter->state == Waiter::State::kWaiting && waiter->cancel.stop_requested()) {
          waiter->state = Waiter::State::kEnded;
          cancelled.push_back(waiter);
        }
        return waiter->state == Waiter::State::kEnded;
      });
      if (queue.running || queue.waiters.empty()) continue;
      if (queue.due > now) {
        sleep = std::min(sleep, queue.due - now);
        continue;
      }
      queue.running = true;
      queue.due = Instant::max();
      workers_->submit([this, id = node, waiters = queue.waiters] { run_round(id, waiters); });
    }
    std::erase_if(queues_, [](const auto& pair) { return pair.second.waiters.empty() && !pair.second.running; });

    if (!cancelled.empty()) {
      lock.unlock();
      for (const auto& waiter : cancelled) waiter->done(interrupted_error());
      lock.lock();
    } else if (queues_.empty()) {
      changed_.wait(lock);
    } else {
      changed_.wait_for(lock, sleep);
    }
  }
}

void LockWaiters::run_round(NodeId node, const std::list<std::shared_ptr<Waiter>>& waiters) {
  // One look at the table serves all who were refused before. If it fails, their own attempts say why.
  std::vector<FileLock> elsewhere;
  if (waiters.front()->refused) {
    if (auto held = calls_.held_elsewhere(node)) elsewhere = *std::move(held);
  }
  for (const auto& waiter : waiters) {
    const auto in_the_way = [&](const FileLock& held) { return held.excludes(waiter->wanted); };
    if (!waiter->refused || std::ranges::none_of(elsewhere, in_the_way)) attempt(node, *waiter);
  }

  const MutexLock lock(mutex_);
  Queue& queue = queues_.at(node);
  queue.running = false;
  queue.due = std::min(queue.due, clock_.now() + queue.pause);
  queue.pause = std::min(2 * queue.pause, kMaxPause);
  changed_.notify_one();
}

void LockWaiters::attempt(NodeId node, Waiter& waiter) {
  MutexLock lock(mutex_);
  if (waiter.state == Waiter::State::kEnded || stopping_) return;
  waiter.state = Waiter::State::kTrying;
  lock.unlock();

  const Status status = [&] {
    std::stop_source either;
    const auto fire = [&] { either.request_stop(); };
    const std::stop_callback on_cancel(waiter.cancel, fire);
    const std::stop_callback on_stop(current_interrupt(), fire);
    const InterruptScope scope(either.get_token());
    return calls_.try_lock(node, waiter.wanted);
  }();
  waiter.refused = status.failed_with(Errc::kWouldBlock) || status.failed_with(Errc::kInterrupted);

  lock.lock();
  waiter.state = waiter.refused ? Waiter::State::kWaiting : Waiter::State::kEnded;
  lock.unlock();
  if (!waiter.refused) waiter.done(status);
}

}  // namespace sw
