#include "daemon/transport/rdma/capability_cache.h"

#include <algorithm>

namespace sw {

void CapabilityCache::add(const FileId& id, Capability capability, Instant asked) {
  const Instant post_before = asked + capability.lease_time - capability.lease_time / 4;
  leased_bytes_ += capability.remote.length;
  leases_.emplace(id, Lease{std::make_shared<const Capability>(std::move(capability)), post_before, asked});
}

bool CapabilityCache::covers(const NeedleRange& wanted, Instant now) const {
  const auto [first, last] = leases_.equal_range(wanted.id);
  return std::any_of(first, last, [&](const auto& entry) { return entry.second.allows(wanted.range, now); });
}

std::shared_ptr<const Capability> CapabilityCache::use(const NeedleRange& wanted, Instant now) {
  for (auto [entry, last] = leases_.equal_range(wanted.id); entry != last; ++entry) {
    Lease& lease = entry->second;
    if (!lease.allows(wanted.range, now)) continue;
    lease.last_used = now;
    lease.use = wanted.range == lease.capability->range() ? Use::kUsedUp : Use::kPartlyRead;
    return lease.capability;
  }
  return nullptr;
}

void CapabilityCache::retire(const FileId& id) {
  for (auto [entry, last] = leases_.equal_range(id); entry != last; ++entry) entry->second.post_before = Instant::min();
}

std::vector<LeaseId> CapabilityCache::take_finished(Instant now, Also also) {
  std::vector<LeaseId> finished;
  for (auto entry = leases_.begin(); entry != leases_.end() && finished.size() < kMostLeases;) {
    const Lease& lease = entry->second;
    const bool unwanted = lease.use == Use::kUsedUp || now >= lease.post_before ||
                          also == (lease.use == Use::kUnread ? Also::kUnread : Also::kPartlyRead);
    entry = unwanted && !lease.in_use() ? hand_back(entry, finished) : std::next(entry);
  }
  if (leases_.size() > kMostLeases || leased_bytes_ > kMostLeasedBytes) shed_oldest(finished);
  return finished;
}

// Goes a quarter below the limits, so that the sort is rare.
void CapabilityCache::shed_oldest(std::vector<LeaseId>& finished) {
  std::vector<Leases::iterator> idle;
  for (auto entry = leases_.begin(); entry != leases_.end(); ++entry) {
    if (!entry->second.in_use()) idle.push_back(entry);
  }
  std::ranges::sort(idle, {}, [](Leases::iterator entry) { return entry->second.last_used; });
  for (const auto entry : idle) {
    const bool low_enough = leases_.size() <= kMostLeases / 4 * 3 && leased_bytes_ <= kMostLeasedBytes / 4 * 3;
    if (low_enough || finished.size() == kMostLeases) return;
    hand_back(entry, finished);
  }
}

CapabilityCache::Leases::iterator CapabilityCache::hand_back(Leases::iterator lease, std::vector<LeaseId>& finished) {
  const Capability& capability = *lease->second.capability;
  finished.push_back(capability.lease);
  leased_bytes_ -= capability.remote.length;
  return leases_.erase(lease);
}

void CapabilityCache::remember(const FileId& id, Refusal refusal, Instant now) {
  switch (refusal) {
    case Refusal::kDisabled:
    case Refusal::kOutOfRange:
    case Refusal::kBusy:
    case Refusal::kTooLarge:
      return;
    default:
      if (refusals_.size() >= kMostRefusals) refusals_.clear();
      refusals_[refusal == Refusal::kVolumeNotRegistered ? FileId{id.volume} : id] = {refusal, now + kRefusalLife};
  }
}

std::optional<Refusal> CapabilityCache::refusal(const FileId& id, Instant now) const {
  for (const FileId& key : {id, FileId{id.volume}}) {
    const auto found = refusals_.find(key);
    if (found != refusals_.end() && now < found->second.until) return found->second.refusal;
  }
  return std::nullopt;
}

}  // namespace sw
