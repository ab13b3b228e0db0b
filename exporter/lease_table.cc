#include "exporter/lease_table.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "common/base/interrupt.h"
#include "common/base/parse.h"
#include "common/base/random.h"
#include "exporter/refusal.h"

namespace sw::exporter {

using std::chrono::steady_clock;

LeaseTable::LeaseTable(const Clock& clock, std::uint64_t pin_budget, Duration hold_for)
    : clock_(clock),
      pin_budget_(pin_budget),
      hold_for_(hold_for),
      // Random, so that an id from before a restart releases nothing.
      next_lease_(random_u64() / 2 + 1) {}

bool LeaseTable::has_region(const RegionName& name) const {
  const MutexLock lock(mutex_);
  return regions_.contains(name);
}

Result<Grant> LeaseTable::grant(const RegionName& name, const ReadOnlyFile& dat, const Claim& claim) {
  const std::uint64_t cost = name.cost();
  const ClientId client = claim.client;
  MutexLock lock(mutex_);
  if (cost > budget()) return fail(refusal::kTooLarge, "larger than the pin budget of {}", format_size(budget()));
  end_expired_leases();
  SW_TRY(check_limits(claim));
  if (claim.ahead && !has_room_ahead(name, client)) return Error{refusal::kBusy, "busy: beyond this client's share"};
  if (const auto known = regions_.find(name); known != regions_.end()) return add_lease(known, claim);

  const Instant asked = steady_clock::now();
  const telemetry::Session session(claim.machine, {name.volume, name.needle.id}, name.length, asked);
  telemetry::Session::advance(telemetry::SessionState::kPublishing);
  const Status reserved = reserve(name, claim);
  const Instant began = steady_clock::now();
  telemetry::note_queue_wait(began - asked);
  SW_TRY(reserved);
  lock.unlock();
  auto exposure = name.fabric->expose(dat, name.in_file());
  count_registration(began, name.length, exposure.ok());
  lock.lock();
  if (!exposure) {
    unreserve(cost);
    return exposure.error();
  }

  const auto [region, is_new] = regions_.try_emplace(name);
  if (is_new) {
    region->second.exposure = *std::move(exposure);
    mark_unleased(region);
    return add_lease(region, claim);
  }

  // Another thread registered the same range meanwhile.
  const Grant granted = add_lease(region, claim);
  lock.unlock();
  exposure->reset();
  lock.lock();
  unreserve(cost);
  return granted;
}

Advice LeaseTable::advice_for(ClientId client) const {
  const MutexLock lock(mutex_);
  return {share_of(client), !waiting_.empty() || clock_.now() < crowded_until_};
}

LeaseTable::Usage LeaseTable::usage() const {
  const MutexLock lock(mutex_);
  Usage now{pin_budget_, pinned_bytes_ + set_aside_, pinned_regions_, leases_.size(), evictions_};
  registrations_.add_to(now.registrations);
  return now;
}

void LeaseTable::count_registration(Instant began, std::uint64_t bytes, bool succeeded) {
  registrations_.count({bytes, succeeded ? bytes : 0, !succeeded, began, steady_clock::now()});
}

std::vector<telemetry::SessionView> LeaseTable::leased(std::size_t max, Duration usable_for) const {
  const MutexLock lock(mutex_);
  std::vector<telemetry::SessionView> views;
  for (const auto& [id, lease] : leases_) {
    if (views.size() == max) break;
    const RegionName& name = lease.region->first;
    const Instant granted = lease.ends - hold_for_;
    const auto state =
        clock_.now() < granted + usable_for ? telemetry::SessionState::kPrepared : telemetry::SessionState::kReaping;
    views.push_back({raw(id), lease.machine->first, name.volume, name.needle.id, state, granted, name.length});
  }
  return views;
}

void LeaseTable::release(ClientId client, std::span<const LeaseId> leases) {
  const MutexLock lock(mutex_);
  for (const LeaseId id : leases) {
    if (const auto lease = leases_.find(id); lease != leases_.end() && lease->second.client == client) end_lease(lease);
  }
}

void LeaseTable::release_all(ClientId client) {
  const MutexLock lock(mutex_);
  for (auto lease = leases_.begin(); lease != leases_.end();) {
    lease = lease->second.client == client ? end_lease(lease) : std::next(lease);
  }
}

bool LeaseTable::set_aside(std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  if (bytes > budget() - pin_budget_ / 8) return false;
  set_aside_ += bytes;
  return true;
}

void LeaseTable::put_back(std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  set_aside_ -= bytes;
  room_.notify_all();
}

Status LeaseTable::vacate() {
  MutexLock lock(mutex_);
  while (!make_room(0, std::numeric_limits<std::size_t>::max())) {
    crowded_until_ = clock_.now() + kCrowdedFor;
    const auto may_fit = [&]() SW_REQUIRES(mutex_) { return pinned_bytes_ <= budget() || !unleased_.empty(); };
    if (!room_.wait(lock, current_interrupt(), may_fit)) return interrupted_error();
  }
  return {};
}

void LeaseTable::revoke(Opening opening) {
  const MutexLock lock(mutex_);
  revoke_among(regions_.lower_bound({opening}), regions_.lower_bound({Opening{raw(opening) + 1}}),
               [&](const RegionName& name) { return name.opening == opening; });
}

void LeaseTable::revoke(const Fabric& fabric) {
  const MutexLock lock(mutex_);
  revoke_among(regions_.begin(), regions_.end(), [&](const RegionName& name) { return name.fabric.get() == &fabric; });
}

// Every region to revoke lies between `first` and `last`.
void LeaseTable::revoke_among(Regions::iterator first, Regions::iterator last,
                              const std::function<bool(const RegionName&)>& should_revoke) {
  std::vector<Regions::iterator> found;
  for (; first != last; ++first) {
    if (should_revoke(first->first)) found.push_back(first);
  }
  if (found.empty()) return;
  std::ranges::partition(found, [](Regions::iterator region) { return region->second.leases > 0; });
  for (auto lease = leases_.begin(); lease != leases_.end();) {
    lease = should_revoke(lease->second.region->first) ? end_lease(lease) : std::next(lease);
  }
  std::vector<Regions::node_type> revoked;
  revoked.reserve(found.size());
  for (const auto region : found) revoked.push_back(take_out(region));
  for (auto& region : revoked) destroy(std::move(region));
}

std::set<VolumeId> LeaseTable::sweep(const std::function<bool(const RegionName&)>& wanted) {
  MutexLock lock(mutex_);
  end_expired_leases();
  const auto aged = [&](const RegionName& name) SW_REQUIRES(mutex_) {
    return clock_.now() - regions_.at(name).unleased_since >= kKeepUnleased;
  };
  for (std::size_t done = 0; done < kMaxAgedPerSweep && !unleased_.empty() && aged(unleased_.oldest()); ++done) {
    destroy(take_out(regions_.find(unleased_.oldest())));
  }
  std::set<VolumeId> behind;
  for (const RegionName& name : unleased_) {
    if (!aged(name)) break;
    behind.insert(name.volume);
  }

  std::vector<RegionName> unwanted = next_to_judge();
  lock.unlock();
  std::erase_if(unwanted, wanted);
  lock.lock();
  for (const RegionName& name : unwanted) {
    const auto region = regions_.find(name);
    if (region != regions_.end() && region->second.leases == 0) destroy(take_out(region));
  }
  return behind;
}

std::vector<RegionName> LeaseTable::next_to_judge() {
  std::vector<RegionName> names;
  auto region = regions_.lower_bound(last_judged_);
  for (std::size_t left = std::min(regions_.size(), kMaxJudgedPerSweep); left > 0; --left, ++region) {
    if (region == regions_.end()) region = regions_.begin();
    if (region->second.leases == 0) names.push_back(region->first);
    if (left == 1) last_judged_ = region->first;
  }
  last_judged_.fabric.reset();
  return names;
}

std::uint64_t LeaseTable::held_by(ClientId client) const {
  const auto found = held_.find(client);
  return found == held_.end() ? 0 : found->second;
}

// An equal part of three quarters of the budget, or whatever the others have left of its first half.
std::uint64_t LeaseTable::share_of(ClientId client) const {
  const std::uint64_t own = held_by(client);
  const std::uint64_t clients = held_.size() + (own == 0 ? 1 : 0) + waiting_.size();
  const std::uint64_t others = claimed_bytes() - std::min(own, claimed_bytes());
  return std::max(budget() / 4 * 3 / clients, budget() / 2 - std::min(others, budget() / 2));
}

Status LeaseTable::check_limits(const Claim& claim) const {
  if (leases_.size() >= kMaxLeases) return Error{refusal::kBusy, "busy: too many leases"};
  if (const auto own = machines_.find(claim.machine); own != machines_.end() && own->second >= kMaxLeasesPerMachine) {
    return fail(refusal::kBusy, "busy: this address holds {} leases; hand some back", kMaxLeasesPerMachine);
  }
  if (held_by(claim.client) > budget() / 4 * 3 && clock_.now() < hoarding_banned_until_) {
    return Error{refusal::kBusy, "busy: this client holds most of the pin budget; hand some leases back"};
  }
  return {};
}

bool LeaseTable::has_room_ahead(const RegionName& name, ClientId client) const {
  if (!waiting_.empty() || held_by(client) + name.cost() > share_of(client)) return false;
  if (const auto known = regions_.find(name); known != regions_.end() && known->second.leases > 0) return true;
  return claimed_bytes() + name.cost() <= budget() / 4 * 3 &&
         pinned_regions_ - unleased_.size() < name.fabric->max_exposures() * 3 / 4;
}

// Once there is room for those before it too. Waiting until they had taken theirs would let one thread at a time
// through, and such a queue keeps itself alive long after the shortage.
bool LeaseTable::is_turn_of(const RegionName& name, Waiting::const_iterator position) const {
  if (position == waiting_.begin()) return true;
  const auto before = static_cast<std::size_t>(std::distance(waiting_.begin(), position));
  return std::accumulate(waiting_.begin(), position, claimed_bytes() + name.cost()) <= budget() &&
         pinned_regions_ - unleased_.size() + before < name.fabric->max_exposures();
}

Status LeaseTable::reserve(const RegionName& name, const Claim& claim) {
  const Instant give_up = steady_clock::now() + claim.wait;
  const auto takes_room = [&](Waiting::const_iterator position) SW_REQUIRES(mutex_) {
    return is_turn_of(name, position) && make_room(name.cost(), name.fabric->max_exposures());
  };
  bool found = takes_room(waiting_.end());
  if (!found && !claim.ahead) {
    if (claim.wait > Duration() && waiting_.size() < kMaxWaiting) {
      const auto position = waiting_.insert(waiting_.end(), name.cost());
      const auto deadline = [&]() SW_REQUIRES(mutex_) { return std::min(give_up, last_turnover_ + kMaxStallTime); };
      while (!found && steady_clock::now() < deadline()) {
        room_.wait_until(mutex_, deadline());
        found = takes_room(position);
      }
      waiting_.erase(position);
      room_.notify_all();
    }
    crowded_until_ = clock_.now() + kCrowdedFor;
    // For long enough that the leases of a client that hands none back run out meanwhile.
    if (!found && held_by(claim.client) < budget() / 4) hoarding_banned_until_ = clock_.now() + 2 * hold_for_;
  }
  if (!found) return Error{refusal::kBusy, "busy: everything that may be pinned is leased"};
  pinned_bytes_ += name.cost();
  ++pinned_regions_;
  last_turnover_ = steady_clock::now();
  return {};
}

bool LeaseTable::make_room(std::uint64_t cost, std::size_t max_regions) {
  while (pinned_bytes_ + cost > budget() || pinned_regions_ >= max_regions) {
    if (unleased_.empty()) return false;
    ++evictions_;
    destroy(take_out(regions_.find(unleased_.oldest())));
  }
  return true;
}

void LeaseTable::unreserve(std::uint64_t cost) {
  pinned_bytes_ -= cost;
  --pinned_regions_;
  room_.notify_all();
}

Grant LeaseTable::add_lease(Regions::iterator region, const Claim& claim) {
  if (region->second.leases++ == 0) unmark_unleased(region);
  held_[claim.client] += region->first.cost();
  auto machine = machines_.find(claim.machine);
  if (machine == machines_.end()) machine = machines_.emplace(claim.machine, 0).first;
  ++machine->second;
  const LeaseId id{next_lease_++};
  leases_.emplace_hint(leases_.end(), id, Lease{claim.client, machine, region, clock_.now() + hold_for_});
  return {id, region->second.exposure->remote()};
}

LeaseTable::Leases::iterator LeaseTable::end_lease(Leases::iterator lease) {
  const auto region = lease->second.region;
  if (--region->second.leases == 0) mark_unleased(region);
  const auto holder = held_.find(lease->second.client);
  holder->second -= region->first.cost();
  if (holder->second == 0) held_.erase(holder);
  if (--lease->second.machine->second == 0) machines_.erase(lease->second.machine);
  return leases_.erase(lease);
}

void LeaseTable::end_expired_leases() {
  const Instant now = clock_.now();
  while (!leases_.empty() && leases_.begin()->second.ends <= now) end_lease(leases_.begin());
}

void LeaseTable::mark_unleased(Regions::iterator region) {
  region->second.unleased_since = clock_.now();
  region->second.unleased_position = unleased_.add(region->first);
  unleased_bytes_ += region->first.cost();
  last_turnover_ = steady_clock::now();
  room_.notify_all();
}

void LeaseTable::unmark_unleased(Regions::iterator region) {
  unleased_.remove(region->second.unleased_position);
  unleased_bytes_ -= region->first.cost();
  last_turnover_ = steady_clock::now();
}

// The region has no lease.
LeaseTable::Regions::node_type LeaseTable::take_out(Regions::iterator region) {
  unmark_unleased(region);
  return regions_.extract(region);
}

// Its room is free only once its pages are.
void LeaseTable::destroy(Regions::node_type region) {
  mutex_.unlock();
  region.mapped().exposure.reset();
  mutex_.lock();
  unreserve(region.key().cost());
}

}  // namespace sw::exporter
