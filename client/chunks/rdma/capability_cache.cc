#include "client/chunks/rdma/capability_cache.h"

#include <algorithm>

namespace sw {

void CapabilityCache::add(const NeedleRange& wanted, Capability capability, Instant asked) {
  const Instant post_before = asked + capability.lease_time - capability.lease_time / 4;
  ++count_;
  pinned_bytes_ += capability.pinned_bytes();
  auto& shard = shard_of(wanted.id);
  const MutexLock lock(shard.mutex);
  shard.value.leases.emplace(
      wanted.id, Lease{std::make_shared<const Capability>(std::move(capability)), wanted.stamp, post_before, asked});
}

bool CapabilityCache::covers(const NeedleRange& wanted, Instant now) const {
  auto& shard = shard_of(wanted.id);
  const MutexLock lock(shard.mutex);
  const auto [first, last] = shard.value.leases.equal_range(wanted.id);
  return std::any_of(first, last, [&](const auto& entry) { return entry.second.allows(wanted, now); });
}

std::shared_ptr<const Capability> CapabilityCache::use(const NeedleRange& wanted, Instant now) {
  auto& shard = shard_of(wanted.id);
  const MutexLock lock(shard.mutex);
  for (auto [entry, last] = shard.value.leases.equal_range(wanted.id); entry != last; ++entry) {
    Lease& lease = entry->second;
    if (!lease.allows(wanted, now)) continue;
    lease.last_used = now;
    lease.use = wanted.range == lease.capability->range() ? Use::kUsedUp : Use::kPartlyRead;
    return lease.capability;
  }
  return nullptr;
}

void CapabilityCache::retire(const FileId& id) {
  auto& shard = shard_of(id);
  const MutexLock lock(shard.mutex);
  for (auto [entry, last] = shard.value.leases.equal_range(id); entry != last; ++entry) {
    entry->second.post_before = Instant::min();
  }
}

void CapabilityCache::retire_except(const std::vector<HostPort>& endpoints) {
  for (auto& shard : shards_) {
    const MutexLock lock(shard.mutex);
    for (auto& [id, lease] : shard.value.leases) {
      if (std::ranges::count(endpoints, lease.capability->endpoint) == 0) lease.post_before = Instant::min();
    }
  }
}

std::vector<LeaseId> CapabilityCache::take_finished(Instant now, Also also, std::uint64_t max_bytes) {
  std::vector<LeaseId> finished;
  for (auto& shard : shards_) {
    const MutexLock lock(shard.mutex);
    Leases& leases = shard.value.leases;
    for (auto entry = leases.begin(); entry != leases.end() && finished.size() < kMaxLeases;) {
      const Lease& lease = entry->second;
      const bool unwanted =
          lease.use == Use::kUsedUp || now >= lease.post_before || (also == Also::kUnread && lease.use == Use::kUnread);
      entry = unwanted && !lease.in_use() ? hand_back(leases, entry, finished) : std::next(entry);
    }
  }
  if (count_ > kMaxLeases || pinned_bytes_ > kMaxLeasedBytes) {
    // A quarter below our own limits, so that the sort is rare.
    shed_oldest(kMaxLeases / 4 * 3, std::min(max_bytes, kMaxLeasedBytes / 4 * 3), finished);
  } else if (pinned_bytes_ > max_bytes) {
    shed_oldest(kMaxLeases, max_bytes, finished);
  }
  return finished;
}

void CapabilityCache::shed_oldest(std::size_t max_leases, std::uint64_t max_bytes, std::vector<LeaseId>& finished) {
  struct Candidate {
    Instant last_used;
    FileId id;
    const Capability* capability;
  };
  std::vector<Candidate> candidates;
  for (auto& shard : shards_) {
    const MutexLock lock(shard.mutex);
    for (const auto& [id, lease] : shard.value.leases)
      candidates.push_back({lease.last_used, id, lease.capability.get()});
  }
  // Of one batch, the last would be read last.
  std::ranges::sort(candidates, {},
                    [](const Candidate& one) { return std::pair(one.last_used, ~raw(one.capability->lease)); });
  for (const Candidate& candidate : candidates) {
    if ((count_ <= max_leases && pinned_bytes_ <= max_bytes) || finished.size() == kMaxLeases) return;
    if (count_ <= max_leases && candidate.capability->pinned_bytes() == 0) continue;
    auto& shard = shard_of(candidate.id);
    const MutexLock lock(shard.mutex);
    const auto [first, last] = shard.value.leases.equal_range(candidate.id);
    const auto entry =
        std::find_if(first, last, [&](const auto& one) { return one.second.capability.get() == candidate.capability; });
    if (!entry->second.in_use()) hand_back(shard.value.leases, entry, finished);
  }
}

CapabilityCache::Leases::iterator CapabilityCache::hand_back(Leases& leases, Leases::iterator lease,
                                                             std::vector<LeaseId>& finished) {
  const Capability& capability = *lease->second.capability;
  if (capability.lease != kNoLease) finished.push_back(capability.lease);
  --count_;
  pinned_bytes_ -= capability.pinned_bytes();
  return leases.erase(lease);
}

void CapabilityCache::remember(const FileId& id, Refusal refusal, Instant now) {
  switch (refusal) {
    case Refusal::kDisabled:
    case Refusal::kOutOfRange:
    case Refusal::kBusy:
    case Refusal::kTooLarge:
    case Refusal::kUnauthorised:
      return;
    default:
      break;
  }
  const FileId key = refusal == Refusal::kVolumeNotRegistered ? FileId{id.volume} : id;
  auto& shard = shard_of(key);
  const MutexLock lock(shard.mutex);
  if (shard.value.refusals.size() >= kMaxRefusalsInShard) shard.value.refusals.clear();
  shard.value.refusals[key] = {refusal, now + kRefusalLifetime};
}

std::optional<Refusal> CapabilityCache::refusal(const FileId& id, Instant now) const {
  for (const FileId& key : {id, FileId{id.volume}}) {
    auto& shard = shard_of(key);
    const MutexLock lock(shard.mutex);
    const auto found = shard.value.refusals.find(key);
    if (found != shard.value.refusals.end() && now < found->second.until) return found->second.refusal;
  }
  return std::nullopt;
}

}  // namespace sw
