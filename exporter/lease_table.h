#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "exporter/fabric.h"
#include "exporter/needle.h"
#include "exporter/volume.h"

namespace sw::exporter {

enum class LeaseId : std::uint64_t {};

// A byte-exact range of one needle's payload.
struct RegionName {
  Opening opening{};
  VolumeId volume{};
  Needle needle;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;

  ByteRange in_file() const { return needle.in_file({offset, length}); }
  auto operator<=>(const RegionName&) const = default;
};

struct Grant {
  LeaseId lease{};
  rdma::RemoteRange remote;
};

// The regions that are registered on one fabric, and the leases on them. A region is registered for its first lease
// and kept for reuse after its last, until its room is needed. Safe from any thread; no lock is held while a region is
// registered or revoked.
class LeaseTable {
 public:
  static constexpr std::size_t kMostLeases = 262'144;
  static constexpr Duration kKeepUnleased = std::chrono::minutes(1);
  // Keeps a sweep short, since whoever sweeps also looks for changed volumes.
  static constexpr std::size_t kMostAgedPerSweep = 256;

  // No more than `pin_budget` bytes of pages are ever pinned. A lease that is not released ends after `hold_for`.
  LeaseTable(std::shared_ptr<Fabric> fabric, const Clock& clock, std::uint64_t pin_budget, Duration hold_for);

  const Fabric& fabric() const { return *fabric_; }
  bool has_region(const RegionName& name) const;

  // `dat` is the file that `name` lies in. An error is a refusal.
  Result<Grant> grant(const RegionName& name, const ReadOnlyFile& dat, ClientId client);

  // Ignores leases that have ended or are another client's.
  void release(ClientId client, std::span<const LeaseId> leases);
  void release_all(ClientId client);

  // Revokes a volume's regions now, the leased ones first.
  void revoke(Opening opening);

  // Ends the leases whose time is up. Then revokes up to kMostAgedPerSweep regions that have had none for
  // kKeepUnleased, and all without one that are no longer `wanted`, which is called with no lock held. Returns the
  // volumes whose aged regions are left for a later sweep.
  std::set<VolumeId> sweep(const std::function<bool(const RegionName&)>& wanted);

 private:
  struct Region {
    std::unique_ptr<Exposure> exposure;
    std::size_t leases = 0;
    // These two only while it has no lease.
    Instant unleased_since;
    std::list<RegionName>::iterator place_in_unleased;
  };
  using Regions = std::map<RegionName, Region>;

  struct Lease {
    ClientId client{};
    Regions::iterator region;
    Instant ends;
  };
  using Leases = std::map<LeaseId, Lease>;
  using Lock = std::unique_lock<std::mutex>;

  // All of these need the lock. Those that are given it let go of it for a while.
  Status reserve(Lock& lock, std::uint64_t cost);
  void unreserve(std::uint64_t cost);
  Grant add_lease(Regions::iterator region, ClientId client);
  Leases::iterator end_lease(Leases::iterator lease);
  void end_expired_leases();
  void mark_unleased(Regions::iterator region);
  Regions::node_type take_out(Regions::iterator region);
  void destroy(Lock& lock, Regions::node_type region);

  const std::shared_ptr<Fabric> fabric_;
  const Clock& clock_;
  const std::uint64_t pin_budget_;
  const Duration hold_for_;

  mutable std::mutex mutex_;
  Regions regions_;
  std::list<RegionName> unleased_;  // longest without a lease first
  Leases leases_;                   // ids only grow, so this is also the order in which they end
  std::uint64_t next_lease_;
  // These two count regions that are still being registered or revoked as well.
  std::uint64_t pinned_bytes_ = 0;
  std::size_t pinned_regions_ = 0;
};

}  // namespace sw::exporter
