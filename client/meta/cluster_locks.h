#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "client/meta/lock_service.h"
#include "common/base/clock.h"
#include "common/base/mutex.h"
#include "common/base/thread_pool.h"

namespace sw {

// Named locks that hold across all mounts of a cluster. Each is a lease that is renewed for as long as it is held, so
// one whose holder has died comes free by itself. Safe from any thread.
class ClusterLocks {
  struct Lease;

 public:
  static constexpr std::chrono::seconds kLease{10};

  enum class Scope {
    kThread,  // excludes this mount's other threads too
    kMount,   // is shared by this mount's threads, and kept for a moment after the last, in case another follows
  };

  struct Request {
    std::string name;
    Scope scope = Scope::kThread;
    bool wait = true;  // for another holder; otherwise that is kWouldBlock
    std::chrono::seconds lease = kLease;
    Duration retry_time{};  // for a filer that is away
  };

  // Must not outlive the ClusterLocks.
  class Guard {
   public:
    Guard(Guard&& other) noexcept = default;
    Guard& operator=(Guard&& other) = delete;
    ~Guard();

    // Succeeds if the lock has been held without a break, and has at least half of its lease left. kStale if it has
    // been lost. It asks the filer, once, only if the renewals are behind or there has been an outage.
    Status check() const;

    // When this mount got the lock, which for Scope::kMount can be before this guard.
    Instant held_since() const;

    // Another guard of this Scope::kMount lock, even if another mount is waiting for it.
    Guard share() const;

   private:
    friend class ClusterLocks;
    Guard(ClusterLocks& locks, std::shared_ptr<Lease> lease) : locks_(&locks), lease_(std::move(lease)) {}

    ClusterLocks* locks_;
    std::shared_ptr<Lease> lease_;
  };

  ClusterLocks(LockService& service, const Clock& clock);

  // Unlocks what is still kept.
  ~ClusterLocks();

  // A living holder is waited for without limit, so callers must agree on an order of names. kInterrupted, or
  // kUnavailable after the retry time.
  Result<Guard> lock(Request request);

 private:
  using LeasePointer = std::shared_ptr<Lease>;
  using Timers = std::multimap<Instant, LeasePointer>;

  // A LockAnswer, and the state of things when it was asked for.
  struct Grant {
    std::string token;
    std::string holder;
    Instant asked_at;
    std::uint64_t outages = 0;
  };

  Result<Guard> acquire(const Request& request, bool queue_first) SW_REQUIRES(mutex_);
  Result<Grant> poll(const Request& request, bool queue_first);
  Result<Grant> ask(const LockRequest& request);
  void yield_if_wanted(const LeasePointer& lease) SW_REQUIRES(mutex_);
  Status renew(const LeasePointer& lease, Duration if_older_than);
  void leave(const LeasePointer& lease);
  void unlock(const LeasePointer& lease);
  void run_timers(const std::stop_token& stop);

  void on_timer(const LeasePointer& lease) SW_REQUIRES(mutex_);
  void start_unlock(const LeasePointer& lease) SW_REQUIRES(mutex_);
  void schedule(const LeasePointer& lease) SW_REQUIRES(mutex_);
  void cancel_timer(Lease& lease) SW_REQUIRES(mutex_);
  void forget(Lease& lease) SW_REQUIRES(mutex_);

  LockService& service_;
  const Clock& clock_;

  Mutex mutex_;
  std::map<std::string, LeasePointer, std::less<>> leases_ SW_GUARDED_BY(mutex_);
  Timers timers_ SW_GUARDED_BY(mutex_);
  std::condition_variable_any timers_changed_;
  Instant contended_until_ SW_GUARDED_BY(mutex_);

  // Apart, so that no renewal waits behind the unlocks of a large tree.
  ThreadPool renewers_;
  ThreadPool unlockers_;
  std::jthread timer_thread_;
};

}  // namespace sw
