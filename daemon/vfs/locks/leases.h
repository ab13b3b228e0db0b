#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "client/meta/filer.h"
#include "common/base/mutex.h"
#include "common/base/periodic.h"
#include "daemon/handover/saved_state.h"

namespace sw {

// Random, and never used again once its lease has run out.
enum class LeaseId : std::uint64_t {};

// How mounts tell that each other's locks still count. A mount has one lease for all of its locks, and renews it for
// as long as there are any. Safe from any thread.
class Leases {
 public:
  class Lease {
   public:
    Lease(LeaseId id, Instant valid_until) : id_(id), valid_until_(valid_until) {}
    LeaseId id() const { return id_; }
    bool valid_at(Instant now) const { return now < valid_until_.load(); }

   private:
    friend class Leases;
    const LeaseId id_;
    std::atomic<Instant> valid_until_;  // changed only under the mutex of Leases
    handover::Slot slot_;
  };

  Leases(Filer& filer, Duration length, Duration retry_time, const Clock& clock, handover::StateStore* store);

  // Goes on with an earlier daemon's lease, which may have run out. Call it before hold().
  std::shared_ptr<Lease> adopt(LeaseId id, Instant valid_until);

  // This mount's lease, or a new one if that has run out. It is renewed while anybody keeps the pointer.
  Result<std::shared_ptr<Lease>> hold();

  // Nothing if this mount has no valid lease.
  std::optional<LeaseId> own() const;

  // Turns false, for good, before any other mount can find that the lease has run out.
  bool valid(const Lease& lease) const;

  // For the lease of any mount. What has run out is removed from the filer.
  Result<bool> has_run_out(LeaseId id);

  // Ends this mount's lease now, and so frees all its locks.
  void give_up();

 private:
  std::shared_ptr<Lease> current() const;
  std::shared_ptr<Lease> make(LeaseId id, Instant valid_until) const;
  static void extend(Lease& lease, Instant valid_until);
  Result<Instant> store(LeaseId id);
  void remove(LeaseId id);
  void renew();

  Filer& filer_;
  const Duration length_;
  const Duration retry_time_;
  const Clock& clock_;
  handover::StateStore* const state_;

  std::timed_mutex storing_;  // held across the calls that write our lease
  mutable Mutex mutex_;
  std::shared_ptr<Lease> current_ SW_GUARDED_BY(mutex_);

  Periodic renewer_;
};

}  // namespace sw
