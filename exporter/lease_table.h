#pragma once

#include <compare>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/base/clock.h"
#include "common/base/lru_list.h"
#include "common/base/mapping.h"
#include "common/base/mutex.h"
#include "common/base/result.h"
#include "common/telemetry/io_counters.h"
#include "common/telemetry/session.h"
#include "exporter/fabric.h"
#include "exporter/needle.h"
#include "exporter/volume.h"

namespace sw::exporter {

enum class LeaseId : std::uint64_t {};

// Of a key that pins nothing of its own.
inline constexpr LeaseId kNoLease{};

// A byte-exact range of one needle's payload, on one fabric.
struct RegionName {
  Opening opening{};
  VolumeId volume{};
  Needle needle;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::shared_ptr<Fabric> fabric;

  ByteRange in_file() const { return needle.in_file({offset, length}); }
  std::uint64_t cost() const { return size_in_pages(in_file()); }
  auto operator<=>(const RegionName&) const = default;
};

struct Grant {
  LeaseId lease{};
  rdma::RemoteRange remote;
};

// Who asks for a lease, and how badly.
struct Claim {
  ClientId client{};
  bool ahead = false;        // for bytes that nobody is waiting for yet
  Duration wait{};           // for room, in real time
  std::string_view machine;  // where the request came from, which a client can't choose as it can its id
};

// How a client can spare the pin budget.
struct Advice {
  std::uint64_t share = 0;  // the most that it should hold leases on
  bool crowded = false;     // reads have lately found no room
};

// The regions of needles, and the leases on them, within the pin budget. A region is registered for its first lease
// and kept for reuse after its last, until its room is needed. Safe from any thread; no lock is held while a region is
// registered or revoked.
//
// So that no client starves, a claim ahead is granted only within the client's share, and never from the last quarter
// of the budget. Other claims may take any room, and wait for it in order of arrival; but a client that holds
// over three quarters gets no more while others go short.
class LeaseTable {
 public:
  static constexpr std::size_t kMaxLeases = 262'144;
  static constexpr std::size_t kMaxLeasesPerMachine = kMaxLeases / 4;
  static constexpr Duration kKeepUnleased = std::chrono::minutes(1);
  // These keep a sweep short, since whoever sweeps also looks for changed volumes.
  static constexpr std::size_t kMaxAgedPerSweep = 256;
  static constexpr std::size_t kMaxJudgedPerSweep = 2048;

  static constexpr std::size_t kMaxWaiting = 128;
  // Once no room has changed hands for this long its holders are idle or dead, and waiting would only delay HTTP.
  static constexpr Duration kMaxStallTime = std::chrono::seconds(1);
  static constexpr Duration kCrowdedFor = std::chrono::seconds(2);

  struct Usage {
    std::uint64_t pin_budget = 0;
    std::uint64_t pinned_bytes = 0;  // with what is set aside
    std::size_t regions = 0;
    std::size_t leases = 0;
    std::uint64_t evictions = 0;
    telemetry::IoTotals registrations;
  };

  // No more than `pin_budget` bytes of pages are ever pinned. A lease that is not released ends after `hold_for`.
  // `clock` must outlive the table.
  LeaseTable(const Clock& clock, std::uint64_t pin_budget, Duration hold_for);

  bool has_region(const RegionName& name) const;

  // `dat` is the file that `name` lies in. An error is a refusal.
  Result<Grant> grant(const RegionName& name, const ReadOnlyFile& dat, const Claim& claim);
  Advice advice_for(ClientId client) const;

  Usage usage() const;
  void count_registration(Instant began, std::uint64_t bytes, bool succeeded);  // in real time

  // The oldest leases. One that is older than `usable_for` is only kept for READs in flight.
  std::vector<telemetry::SessionView> leased(std::size_t max, Duration usable_for) const;

  // Ignores leases that have ended or are another client's.
  void release(ClientId client, std::span<const LeaseId> leases);
  void release_all(ClientId client);

  // Takes bytes out of the budget for others to pin, unless that would leave needles less than an eighth of it. They
  // may be pinned only once vacate() has succeeded.
  bool set_aside(std::uint64_t bytes);
  void put_back(std::uint64_t bytes);

  // Waits until the regions fit in what is left of the budget. Fails only if the thread is interrupted.
  Status vacate();

  // Revoke a volume's or a fabric's regions now, the leased ones first.
  void revoke(Opening opening);
  void revoke(const Fabric& fabric);

  // Ends the leases whose time is up. Then revokes up to kMaxAgedPerSweep regions that have had none for
  // kKeepUnleased; and of the next kMaxJudgedPerSweep in turn, those without one that are no longer `wanted`, which is
  // called with no lock held. Returns the volumes whose aged regions are left for a later sweep.
  std::set<VolumeId> sweep(const std::function<bool(const RegionName&)>& wanted);

 private:
  struct Region {
    std::unique_ptr<Exposure> exposure;
    std::size_t leases = 0;
    // These two only while it has no lease.
    Instant unleased_since;
    LruList<RegionName>::Position unleased_position;
  };
  using Regions = std::map<RegionName, Region>;

  using Machines = std::map<std::string, std::size_t, std::less<>>;  // how many leases, for each that has any

  struct Lease {
    ClientId client{};
    Machines::iterator machine;
    Regions::iterator region;
    Instant ends;
  };
  using Leases = std::map<LeaseId, Lease>;
  using Waiting = std::list<std::uint64_t>;  // the cost of each claim, in order of arrival

  // reserve, make_room, revoke_among and destroy let go of the mutex for a while.
  std::uint64_t budget() const SW_REQUIRES(mutex_) { return pin_budget_ - set_aside_; }
  std::uint64_t claimed_bytes() const SW_REQUIRES(mutex_) { return pinned_bytes_ - unleased_bytes_; }
  std::uint64_t held_by(ClientId client) const SW_REQUIRES(mutex_);
  std::uint64_t share_of(ClientId client) const SW_REQUIRES(mutex_);
  Status check_limits(const Claim& claim) const SW_REQUIRES(mutex_);
  bool has_room_ahead(const RegionName& name, ClientId client) const SW_REQUIRES(mutex_);
  bool is_turn_of(const RegionName& name, Waiting::const_iterator position) const SW_REQUIRES(mutex_);
  Status reserve(const RegionName& name, const Claim& claim) SW_REQUIRES(mutex_);
  bool make_room(std::uint64_t cost, std::size_t max_regions) SW_REQUIRES(mutex_);
  void unreserve(std::uint64_t cost) SW_REQUIRES(mutex_);
  Grant add_lease(Regions::iterator region, const Claim& claim) SW_REQUIRES(mutex_);
  Leases::iterator end_lease(Leases::iterator lease) SW_REQUIRES(mutex_);
  void end_expired_leases() SW_REQUIRES(mutex_);
  void mark_unleased(Regions::iterator region) SW_REQUIRES(mutex_);
  void unmark_unleased(Regions::iterator region) SW_REQUIRES(mutex_);
  std::vector<RegionName> next_to_judge() SW_REQUIRES(mutex_);
  void revoke_among(Regions::iterator first, Regions::iterator last,
                    const std::function<bool(const RegionName&)>& should_revoke) SW_REQUIRES(mutex_);
  Regions::node_type take_out(Regions::iterator region) SW_REQUIRES(mutex_);
  void destroy(Regions::node_type region) SW_REQUIRES(mutex_);

  const Clock& clock_;
  const std::uint64_t pin_budget_;
  const Duration hold_for_;

  telemetry::IoCounters registrations_;

  mutable Mutex mutex_;
  std::uint64_t evictions_ SW_GUARDED_BY(mutex_) = 0;
  Regions regions_ SW_GUARDED_BY(mutex_);
  LruList<RegionName> unleased_ SW_GUARDED_BY(mutex_);
  Leases leases_ SW_GUARDED_BY(mutex_);  // ids only grow, so this is also the order in which they end
  Machines machines_ SW_GUARDED_BY(mutex_);
  std::uint64_t next_lease_ SW_GUARDED_BY(mutex_);
  // These two count regions that are still being registered or revoked as well.
  std::uint64_t pinned_bytes_ SW_GUARDED_BY(mutex_) = 0;
  std::size_t pinned_regions_ SW_GUARDED_BY(mutex_) = 0;
  std::uint64_t unleased_bytes_ SW_GUARDED_BY(mutex_) = 0;
  std::uint64_t set_aside_ SW_GUARDED_BY(mutex_) = 0;
  std::unordered_map<ClientId, std::uint64_t> held_ SW_GUARDED_BY(mutex_);  // bytes, for each client that has a lease
  RegionName last_judged_ SW_GUARDED_BY(mutex_);                            // with no fabric, which it would keep open

  std::condition_variable_any room_;
  Waiting waiting_ SW_GUARDED_BY(mutex_);
  Instant last_turnover_ SW_GUARDED_BY(mutex_);  // in real time, as waits are
  Instant crowded_until_ SW_GUARDED_BY(mutex_) = Instant::min();
  Instant hoarding_banned_until_ SW_GUARDED_BY(mutex_) = Instant::min();
};

}  // namespace sw::exporter
