#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <stop_token>

#include "common/base/mutex.h"
#include "common/base/result.h"
#include "common/base/thread_pool.h"
#include "daemon/vfs/locks/range_table.h"

namespace sw {

// Requests that wait for a lock. They take up no thread, and are tried again in order of arrival when a lock of this
// mount goes, and every so often for those of other mounts. Safe from any thread.
class LockWaiters {
 public:
  using Done = std::function<void(const Status&)>;

  // Both are called on threads of this class.
  struct Calls {
    std::function<Status(NodeId, const FileLock&)> try_lock;
    std::function<Result<std::vector<FileLock>>(NodeId)> held_elsewhere;
  };

  LockWaiters(Calls calls, const Clock& clock);
  ~LockWaiters() { stop(); }

  // `done` is called once, on any thread: with kInterrupted if `cancel` fires before the lock has been gained.
  void add(NodeId node, const FileLock& wanted, const std::stop_token& cancel, Done done);

  // A lock on this file has gone or become weaker.
  void wake(NodeId node);

  // Ends every wait with kNoLocks before it returns, and so will later ones. For one thread only.
  void stop();

 private:
  struct Waiter;
  struct Queue {
    std::list<std::shared_ptr<Waiter>> waiters;
    Instant due;
    Duration pause{};
    bool running = false;
  };

  void schedule();
  void run_round(NodeId node, const std::list<std::shared_ptr<Waiter>>& waiters);
  void attempt(NodeId node, Waiter& waiter);

  const Calls calls_;
  const Clock& clock_;

  Mutex mutex_;
  std::condition_variable changed_;
  std::map<NodeId, Queue> queues_ SW_GUARDED_BY(mutex_);
  bool stopping_ SW_GUARDED_BY(mutex_) = false;

  std::optional<ThreadPool> workers_;
  std::thread scheduler_;
};

}  // namespace sw
