#include "daemon/vfs/locks/leases.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/random.h"
#include "common/base/retry.h"

namespace sw {
namespace {

constexpr int kRenewalsPerLease = 5;

std::string lease_key(LeaseId id) {
  return fmt::format("sw-rdma.lock-lease:{}", raw(id));
}

}  // namespace

Leases::Leases(Filer& filer, Duration length, Duration retry_time, const Clock& clock, handover::StateStore* store)
    : filer_(filer),
      length_(length),
      retry_time_(retry_time),
      clock_(clock),
      state_(store),
      renewer_("lock-lease", length / kRenewalsPerLease, [this] { renew(); }) {}

std::shared_ptr<Leases::Lease> Leases::adopt(LeaseId id, Instant valid_until) {
  auto lease = make(id, valid_until);
  if (clock_.now() >= valid_until) return lease;
  {
    const MutexLock lock(mutex_);
    current_ = lease;
  }
  renew();
  return lease;
}

std::shared_ptr<Leases::Lease> Leases::make(LeaseId id, Instant valid_until) const {
  auto lease = std::make_shared<Lease>(id, valid_until);
  lease->slot_ = handover::Slot(state_);
  extend(*lease, valid_until);
  return lease;
}

void Leases::extend(Lease& lease, Instant valid_until) {
  lease.valid_until_ = valid_until;
  const std::chrono::nanoseconds time = valid_until.time_since_epoch();
  handover::SavedLease saved;
  saved.set_valid_until(static_cast<std::uint64_t>(time.count()));
  save(lease.slot_, raw(lease.id_), saved);
}

Result<std::shared_ptr<Leases::Lease>> Leases::hold() {
  if (auto lease = current()) return lease;
  SW_ASSIGN(const auto storing, lock_interruptibly(storing_));
  if (auto lease = current()) return lease;
  return retry_unavailable(clock_, retry_time_, [&]() -> Result<std::shared_ptr<Lease>> {
    const LeaseId id{random_u64()};
    SW_ASSIGN(const Instant until, store(id));
    const MutexLock lock(mutex_);
    if (clock_.now() >= until) return fail(Errc::kUnavailable, "the filer takes longer to answer than --lock-lease");
    current_ = make(id, until);
    return current_;
  });
}

std::optional<LeaseId> Leases::own() const {
  const auto lease = current();
  return lease ? std::optional(lease->id()) : std::nullopt;
}

bool Leases::valid(const Lease& lease) const {
  const MutexLock lock(mutex_);
  return lease.valid_at(clock_.now());
}

Result<bool> Leases::has_run_out(LeaseId id) {
  // In this order, a renewal that we miss has come too late for its mount to trust it.
  SW_ASSIGN(const WallTime now, filer_.time());
  SW_ASSIGN(const std::string value, filer_.read_value(lease_key(id)));
  if (value.empty()) return true;
  const auto end = parse_digits(value);
  if (!end) return fail(Errc::kIo, "the filer's value for {} is not a time", lease_key(id));
  if (std::cmp_less_equal(now.time_since_epoch().count(), *end)) return false;
  remove(id);
  return true;
}

void Leases::give_up() {
  const std::lock_guard storing(storing_);
  MutexLock lock(mutex_);
  const auto lease = std::exchange(current_, nullptr);
  if (!lease) return;
  extend(*lease, {});
  lock.unlock();
  remove(lease->id());
}

std::shared_ptr<Leases::Lease> Leases::current() const {
  const MutexLock lock(mutex_);
  return current_ && current_->valid_at(clock_.now()) ? current_ : nullptr;
}

// Returns until when we may rely on it: a tenth early, for clocks that run at different rates.
Result<Instant> Leases::store(LeaseId id) {
  const Instant asked_at = clock_.now();
  SW_ASSIGN(const WallTime now, filer_.time());
  SW_TRY(filer_.write_value(lease_key(id), std::to_string((now + length_).time_since_epoch().count())));
  return asked_at + length_ - length_ / 10;
}

void Leases::remove(LeaseId id) {
  if (const Status removed = filer_.write_value(lease_key(id), ""); !removed) {
    log::debug("{} is left to run out: {}", lease_key(id), removed.error().message);
  }
}

void Leases::renew() {
  const std::lock_guard storing(storing_);
  MutexLock lock(mutex_);
  if (!current_) return;
  const LeaseId id = current_->id();
  if (current_.use_count() > 1) {
    lock.unlock();
    const auto until = store(id);
    lock.lock();
    if (current_->valid_at(clock_.now())) {
      if (until) extend(*current_, *until);
      return;
    }
    log::error("the lease on this mount's locks was not renewed within {}, so they are lost; see --lock-lease",
               format_duration(length_));
  }
  current_.reset();
  lock.unlock();
  remove(id);
}

}  // namespace sw
