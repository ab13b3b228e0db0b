#include "exporter/lease_table.h"

#include "common/base/parse.h"
#include "common/base/random.h"
#include "exporter/mapping.h"
#include "exporter/refusal.h"

namespace sw::exporter {

LeaseTable::LeaseTable(std::shared_ptr<Fabric> fabric, const Clock& clock, std::uint64_t pin_budget, Duration hold_for)
    : fabric_(std::move(fabric)),
      clock_(clock),
      pin_budget_(pin_budget),
      hold_for_(hold_for),
      // Random, so that an id from before a restart releases nothing.
      next_lease_(random_u64() / 2 + 1) {}

bool LeaseTable::has_region(const RegionName& name) const {
  const Lock lock(mutex_);
  return regions_.contains(name);
}

Result<Grant> LeaseTable::grant(const RegionName& name, const ReadOnlyFile& dat, ClientId client) {
  const std::uint64_t cost = size_in_pages(name.in_file());
  if (cost > pin_budget_) return fail(refusal::kTooLarge, "larger than the pin budget of {}", format_size(pin_budget_));

  Lock lock(mutex_);
  end_expired_leases();
  if (leases_.size() >= kMostLeases) return Error{refusal::kBusy, "busy: too many leases"};
  if (const auto known = regions_.find(name); known != regions_.end()) return add_lease(known, client);

  SW_TRY(reserve(lock, cost));
  lock.unlock();
  auto exposure = fabric_->expose(dat, name.in_file());
  lock.lock();
  if (!exposure) {
    unreserve(cost);
    return exposure.error();
  }

  const auto [region, is_new] = regions_.try_emplace(name);
  if (is_new) {
    region->second.exposure = *std::move(exposure);
    mark_unleased(region);
    return add_lease(region, client);
  }

  // Another thread registered the same range meanwhile.
  const Grant granted = add_lease(region, client);
  lock.unlock();
  exposure->reset();
  lock.lock();
  unreserve(cost);
  return granted;
}

void LeaseTable::release(ClientId client, std::span<const LeaseId> leases) {
  const Lock lock(mutex_);
  for (const LeaseId id : leases) {
    if (const auto lease = leases_.find(id); lease != leases_.end() && lease->second.client == client) end_lease(lease);
  }
}

void LeaseTable::release_all(ClientId client) {
  const Lock lock(mutex_);
  for (auto lease = leases_.begin(); lease != leases_.end();) {
    lease = lease->second.client == client ? end_lease(lease) : std::next(lease);
  }
}

void LeaseTable::revoke(Opening opening) {
  Lock lock(mutex_);
  std::vector<Regions::node_type> revoked;
  for (auto lease = leases_.begin(); lease != leases_.end();) {
    const auto region = lease->second.region;
    if (region->first.opening != opening) {
      ++lease;
      continue;
    }
    lease = end_lease(lease);
    if (region->second.leases == 0) revoked.push_back(take_out(region));
  }
  for (auto region = regions_.lower_bound({opening}); region != regions_.end() && region->first.opening == opening;) {
    revoked.push_back(take_out(region++));
  }
  for (auto& region : revoked) destroy(lock, std::move(region));
}

std::set<VolumeId> LeaseTable::sweep(const std::function<bool(const RegionName&)>& wanted) {
  Lock lock(mutex_);
  end_expired_leases();
  const auto aged = [&](const RegionName& name) {
    return clock_.now() - regions_.at(name).unleased_since >= kKeepUnleased;
  };
  for (std::size_t done = 0; done < kMostAgedPerSweep && !unleased_.empty() && aged(unleased_.front()); ++done) {
    destroy(lock, take_out(regions_.find(unleased_.front())));
  }
  std::set<VolumeId> behind;
  for (const RegionName& name : unleased_) {
    if (!aged(name)) break;
    behind.insert(name.volume);
  }

  std::vector<RegionName> unwanted(unleased_.begin(), unleased_.end());
  lock.unlock();
  std::erase_if(unwanted, wanted);
  lock.lock();
  for (const RegionName& name : unwanted) {
    const auto region = regions_.find(name);
    if (region != regions_.end() && region->second.leases == 0) destroy(lock, take_out(region));
  }
  return behind;
}

Status LeaseTable::reserve(Lock& lock, std::uint64_t cost) {
  while (pinned_bytes_ + cost > pin_budget_ || pinned_regions_ >= fabric_->most_exposures()) {
    if (unleased_.empty()) return Error{refusal::kBusy, "busy: everything that may be pinned is leased"};
    destroy(lock, take_out(regions_.find(unleased_.front())));
  }
  pinned_bytes_ += cost;
  ++pinned_regions_;
  return {};
}

void LeaseTable::unreserve(std::uint64_t cost) {
  pinned_bytes_ -= cost;
  --pinned_regions_;
}

Grant LeaseTable::add_lease(Regions::iterator region, ClientId client) {
  if (region->second.leases++ == 0) unleased_.erase(region->second.place_in_unleased);
  const LeaseId id{next_lease_++};
  leases_.emplace_hint(leases_.end(), id, Lease{client, region, clock_.now() + hold_for_});
  return {id, region->second.exposure->remote()};
}

LeaseTable::Leases::iterator LeaseTable::end_lease(Leases::iterator lease) {
  if (const auto region = lease->second.region; --region->second.leases == 0) mark_unleased(region);
  return leases_.erase(lease);
}

void LeaseTable::end_expired_leases() {
  const Instant now = clock_.now();
  while (!leases_.empty() && leases_.begin()->second.ends <= now) end_lease(leases_.begin());
}

void LeaseTable::mark_unleased(Regions::iterator region) {
  region->second.unleased_since = clock_.now();
  region->second.place_in_unleased = unleased_.insert(unleased_.end(), region->first);
}

// The region has no lease.
LeaseTable::Regions::node_type LeaseTable::take_out(Regions::iterator region) {
  unleased_.erase(region->second.place_in_unleased);
  return regions_.extract(region);
}

// Its room is free only once its pages are.
void LeaseTable::destroy(Lock& lock, Regions::node_type region) {
  lock.unlock();
  region.mapped().exposure.reset();
  lock.lock();
  unreserve(size_in_pages(region.key().in_file()));
}

}  // namespace sw::exporter
