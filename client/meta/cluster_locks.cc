#include "client/meta/cluster_locks.h"

#include <optional>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/retry.h"
#include "common/base/start_thread.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

// How long a mount keeps a lock that none of its threads uses. That is shorter for a while after mounts have met.
constexpr Duration kLinger = 20ms;
constexpr Duration kContendedLinger = 2ms;
constexpr Duration kContentionMemory = 1s;

// The lock manager has no queue, and a busy mount would never let go. So the mount that is next in line holds a second
// lock, the ticket, and the holder looks for one this often.
constexpr Duration kTurn = 50ms;
constexpr std::chrono::seconds kTicketLease = 2s;

// The longest pause between two attempts. Those who have no ticket all ask for it equally often, so that none starves.
// All slow down while the same holder is in the way, as a dead mount is, or one that renames a large tree.
constexpr Duration kFirstPause = 500us;
constexpr Duration kMaxPauseWithTicket = 4ms;
constexpr Duration kMaxPause = 10ms;
constexpr int kWaitPerPause = 50;
constexpr Duration kMaxPauseOfLongWait = 200ms;

// After a renewal or an unlock that got no answer.
constexpr Duration kRetryPause = 250ms;

constexpr std::size_t kRenewers = 2;
constexpr std::size_t kUnlockers = 4;

std::string ticket_for(std::string_view name) {
  return fmt::format("next:{}", name);
}

}  // namespace

// One unbroken tenure of a lock.
struct ClusterLocks::Lease {
  enum class State { kAcquiring, kHeld, kUnlocking, kEnded };

  explicit Lease(const Request& request) : name(request.name), scope(request.scope), length(request.lease) {}

  bool is_newer_than(Duration age, Instant now, std::uint64_t outages) const SW_REQUIRES(&ClusterLocks::mutex_) {
    return state == State::kHeld && grant.outages == outages && now < grant.asked_at + age;
  }

  const std::string name;
  const Scope scope;
  const std::chrono::seconds length;
  std::timed_mutex calling;  // held across each call that uses the token

  State state SW_GUARDED_BY(&ClusterLocks::mutex_) = State::kAcquiring;
  std::condition_variable_any changed;
  std::optional<Error> outage SW_GUARDED_BY(&ClusterLocks::mutex_);  // that ended the attempt to acquire it
  Grant grant SW_GUARDED_BY(&ClusterLocks::mutex_);
  Instant held_since SW_GUARDED_BY(&ClusterLocks::mutex_);
  std::size_t users SW_GUARDED_BY(&ClusterLocks::mutex_) = 0;
  bool renewing SW_GUARDED_BY(&ClusterLocks::mutex_) = false;
  bool yielding SW_GUARDED_BY(&ClusterLocks::mutex_) = false;  // another mount is waiting, so no more users are let in

  Instant renew_at SW_GUARDED_BY(&ClusterLocks::mutex_);
  Instant unlock_at SW_GUARDED_BY(&ClusterLocks::mutex_);  // if there are no users
  Instant turn_ends_at SW_GUARDED_BY(&ClusterLocks::mutex_);
  std::optional<Timers::iterator> timer SW_GUARDED_BY(&ClusterLocks::mutex_);
};

ClusterLocks::Guard::~Guard() {
  if (lease_) locks_->leave(lease_);
}

Status ClusterLocks::Guard::check() const {
  return locks_->renew(lease_, Duration(lease_->length) / 2);
}

Instant ClusterLocks::Guard::held_since() const {
  const MutexLock lock(locks_->mutex_);
  return lease_->held_since;
}

ClusterLocks::Guard ClusterLocks::Guard::share() const {
  const MutexLock lock(locks_->mutex_);
  ++lease_->users;
  return {*locks_, lease_};
}

ClusterLocks::ClusterLocks(LockService& service, const Clock& clock)
    : service_(service),
      clock_(clock),
      renewers_("lock-renew", kRenewers),
      unlockers_("unlock", kUnlockers),
      timer_thread_(start_thread<std::jthread>([this](const std::stop_token& stop) { run_timers(stop); })) {}

ClusterLocks::~ClusterLocks() {
  const MutexLock lock(mutex_);
  for (const auto& [name, lease] : leases_) {
    if (lease->state == Lease::State::kHeld) start_unlock(lease);
  }
}

Result<ClusterLocks::Guard> ClusterLocks::lock(Request request) {
  const Instant give_up = clock_.now() + request.retry_time;
  MutexLock lock(mutex_);
  for (bool queue_first = false;;) {
    const auto found = leases_.find(request.name);
    if (found == leases_.end()) return acquire(request, queue_first);
    const LeasePointer lease = found->second;
    const auto has_room = [&]() SW_REQUIRES(mutex_) {
      return lease->state == Lease::State::kHeld &&
             (lease->scope == Scope::kMount ? !lease->yielding : lease->users == 0);
    };
    if (has_room() && lease->scope == Scope::kMount) yield_if_wanted(lease);
    if (has_room()) {
      ++lease->users;
      return Guard(*this, lease);
    }

    const bool ending = lease->state == Lease::State::kUnlocking || lease->state == Lease::State::kEnded;
    if (!request.wait && (lease->yielding || !ending)) return fail(Errc::kWouldBlock, "{} is locked", request.name);
    const auto ready = [&]() SW_REQUIRES(mutex_) { return has_room() || lease->state == Lease::State::kEnded; };
    if (!lease->changed.wait(lock, current_interrupt(), ready)) return interrupted_error();
    queue_first = lease->yielding;
    if (!lease->outage) continue;
    // Or each waiter would spend a whole retry time of its own, one after the other.
    request.retry_time = give_up - clock_.now();
    if (request.retry_time <= Duration()) return *lease->outage;
  }
}

Result<ClusterLocks::Guard> ClusterLocks::acquire(const Request& request, bool queue_first) {
  const auto lease = std::make_shared<Lease>(request);
  leases_.emplace(lease->name, lease);
  mutex_.unlock();
  auto grant = poll(request, queue_first);
  mutex_.lock();
  if (!grant) {
    if (grant.failed_with(Errc::kUnavailable)) lease->outage = grant.error();
    forget(*lease);
    return grant.error();
  }
  lease->state = Lease::State::kHeld;
  lease->users = 1;
  lease->grant = *std::move(grant);
  lease->held_since = clock_.now();
  lease->turn_ends_at = lease->held_since + kTurn;
  lease->renew_at = lease->grant.asked_at + Duration(lease->length) / 4;
  schedule(lease);
  lease->changed.notify_all();
  return Guard(*this, lease);
}

Result<ClusterLocks::Grant> ClusterLocks::poll(const Request& request, bool queue_first) {
  const std::string ticket_name = ticket_for(request.name);
  Grant ticket;
  const auto attempt = [&](bool first) -> Result<Grant> {
    if (request.scope == Scope::kMount && (queue_first || !first)) {
      if (ticket.token.empty() || clock_.now() > ticket.asked_at + kTicketLease / 2) {
        auto renewed = ask({.name = ticket_name, .lease = kTicketLease, .token = ticket.token});
        SW_ASSIGN(ticket, renewed.failed_with(Errc::kStale) ? Grant() : std::move(renewed));
      }
      if (ticket.token.empty()) return ticket;
    }
    return ask({.name = request.name, .lease = request.lease});
  };
  auto grant = [&]() -> Result<Grant> {
    std::string holder;
    Instant holder_seen_at = clock_.now();
    for (unsigned refusals = 0;; ++refusals) {
      SW_ASSIGN(Grant answer, retry_unavailable(clock_, request.retry_time, [&] { return attempt(refusals == 0); }));
      if (!answer.token.empty()) return answer;
      if (!request.wait) return fail(Errc::kWouldBlock, "another mount holds {}", request.name);
      if (std::exchange(holder, answer.holder) != answer.holder) holder_seen_at = clock_.now();
      const bool needs_ticket = request.scope == Scope::kMount && ticket.token.empty() && (queue_first || refusals > 0);
      const Duration usual =
          needs_ticket ? kMaxPause
                       : doubled_pause(kFirstPause, refusals, ticket.token.empty() ? kMaxPause : kMaxPauseWithTicket);
      const Duration longest = std::clamp((clock_.now() - holder_seen_at) / kWaitPerPause, usual, kMaxPauseOfLongWait);
      SW_TRY(interruptible_sleep(Duration(random_u64() % static_cast<std::uint64_t>(longest.count()))));
    }
  }();
  if (!ticket.token.empty()) {
    unlockers_.submit([this, ticket_name, ticket] {
      if (clock_.now() < ticket.asked_at + kTicketLease) static_cast<void>(service_.unlock(ticket_name, ticket.token));
    });
    const MutexLock lock(mutex_);
    contended_until_ = clock_.now() + kContentionMemory;
  }
  return grant;
}

Result<ClusterLocks::Grant> ClusterLocks::ask(const LockRequest& request) {
  Grant grant{.asked_at = clock_.now(), .outages = service_.outages()};
  SW_ASSIGN(LockAnswer answer, service_.try_lock(request));
  grant.token = std::move(answer.token);
  grant.holder = std::move(answer.holder);
  return grant;
}

void ClusterLocks::yield_if_wanted(const LeasePointer& lease) {
  if (clock_.now() < lease->turn_ends_at) return;
  lease->turn_ends_at = clock_.now() + kTurn;
  mutex_.unlock();
  // A lease of no length needs no unlock.
  const auto ticket = ask({.name = ticket_for(lease->name)});
  mutex_.lock();
  if (!ticket || !ticket->token.empty() || lease->state != Lease::State::kHeld) return;
  lease->yielding = true;
  contended_until_ = clock_.now() + kContentionMemory;
  if (lease->users == 0) start_unlock(lease);
}

Status ClusterLocks::renew(const LeasePointer& lease, Duration if_older_than) {
  const auto is_new_enough = [&] {
    const MutexLock lock(mutex_);
    return lease->is_newer_than(if_older_than, clock_.now(), service_.outages());
  };
  if (is_new_enough()) return {};
  SW_ASSIGN(const auto calling, lock_interruptibly(lease->calling));
  if (is_new_enough()) return {};

  MutexLock lock(mutex_);
  if (lease->state != Lease::State::kHeld) return fail(Errc::kStale, "the lock {} has been lost", lease->name);
  const std::string token = lease->grant.token;
  lock.unlock();
  auto grant = ask({.name = lease->name, .lease = lease->length, .token = token});
  lock.lock();
  if (grant.failed_with(Errc::kStale)) forget(*lease);
  SW_ASSIGN(lease->grant, std::move(grant));
  lease->renew_at = lease->grant.asked_at + Duration(lease->length) / 4;
  if (clock_.now() < lease->grant.asked_at + Duration(lease->length) / 2) return {};
  return fail(Errc::kUnavailable, "the filer is too slow to renew the lock {}", lease->name);
}

void ClusterLocks::leave(const LeasePointer& lease) {
  const MutexLock lock(mutex_);
  if (--lease->users > 0 || lease->state != Lease::State::kHeld) return;
  if (lease->scope == Scope::kThread || lease->yielding) return start_unlock(lease);
  const Instant now = clock_.now();
  lease->unlock_at = now + (now < contended_until_ ? kContendedLinger : kLinger);
  schedule(lease);
}

void ClusterLocks::start_unlock(const LeasePointer& lease) {
  lease->state = Lease::State::kUnlocking;
  cancel_timer(*lease);
  unlockers_.submit([this, lease] { unlock(lease); });
}

void ClusterLocks::unlock(const LeasePointer& lease) {
  const std::lock_guard calling(lease->calling);
  MutexLock lock(mutex_);
  const Grant grant = lease->grant;
  lock.unlock();
  // After an outage, the end of the mount would otherwise wait for every lock in turn.
  const bool give_up_now = current_interrupt().stop_requested() && grant.outages != service_.outages();
  const bool run_out = clock_.now() >= grant.asked_at + lease->length;
  const Status unlocked = give_up_now || run_out ? Status() : service_.unlock(lease->name, grant.token);
  lock.lock();
  if (!unlocked) log::debug("cannot unlock {}: {}", lease->name, unlocked.error().message);
  if (!unlocked.failed_with(Errc::kUnavailable) || lease->state == Lease::State::kEnded) return forget(*lease);

  // We may still hold it. The next user finds out, and need not wait for it to run out; or else we try again.
  lease->state = Lease::State::kHeld;
  lease->yielding = false;
  lease->grant.outages = service_.outages() - 1;
  lease->unlock_at = clock_.now() + kRetryPause;
  schedule(lease);
  lease->changed.notify_all();
}

void ClusterLocks::forget(Lease& lease) {
  if (std::exchange(lease.state, Lease::State::kEnded) == Lease::State::kEnded) return;
  cancel_timer(lease);
  lease.changed.notify_all();
  leases_.erase(lease.name);
}

// A timer that is too early is left as it is, so that a run of changes does not wake the thread for each.
void ClusterLocks::schedule(const LeasePointer& lease) {
  const Instant due = lease->users == 0 ? std::min(lease->unlock_at, lease->renew_at) : lease->renew_at;
  if (lease->timer && (*lease->timer)->first <= due) return;
  cancel_timer(*lease);
  lease->timer = timers_.emplace(due, lease);
  if (*lease->timer == timers_.begin()) timers_changed_.notify_one();
}

void ClusterLocks::cancel_timer(Lease& lease) {
  if (const auto timer = std::exchange(lease.timer, std::nullopt)) timers_.erase(*timer);
}

void ClusterLocks::run_timers(const std::stop_token& stop) {
  name_this_thread("lock-timers");
  MutexLock lock(mutex_);
  while (timers_changed_.wait(lock, stop, [this]() SW_REQUIRES(mutex_) { return !timers_.empty(); }) &&
         !stop.stop_requested()) {
    const auto [due, lease] = *timers_.begin();
    if (clock_.now() >= due) {
      cancel_timer(*lease);
      on_timer(lease);
    } else {
      timers_changed_.wait_for(lock, stop, due - clock_.now(), [this, due]() SW_REQUIRES(mutex_) {
        return !timers_.empty() && timers_.begin()->first < due;
      });
    }
  }
}

void ClusterLocks::on_timer(const LeasePointer& lease) {
  const Instant now = clock_.now();
  if (lease->users == 0 && now >= lease->unlock_at) return start_unlock(lease);
  if (now >= lease->renew_at) {
    lease->renew_at = now + kRetryPause;
    if (!std::exchange(lease->renewing, true)) {
      renewers_.submit([this, lease] {
        static_cast<void>(renew(lease, Duration(lease->length) / 4));  // Guard::check reports what has come of it
        const MutexLock lock(mutex_);
        lease->renewing = false;
      });
    }
  }
  schedule(lease);
}

}  // namespace sw
