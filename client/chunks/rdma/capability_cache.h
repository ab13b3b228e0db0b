#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "client/chunks/rdma/control_client.h"
#include "common/base/clock.h"
#include "common/base/sharded.h"

namespace sw {

// What one exporter has granted to one client id, and what it has lately refused. Safe from any thread, and locked by
// needle; but only one thread at a time may take leases out.
class CapabilityCache {
 public:
  // Beyond either limit, the least recently used leases are handed back.
  static constexpr std::size_t kMaxLeases = 2048;
  static constexpr std::uint64_t kMaxLeasedBytes = kGiB;

  static constexpr Duration kRefusalLifetime = std::chrono::seconds(1);

  // Which leases to hand back, besides those that are used up or too near their end.
  enum class Also {
    kNothing,
    kUnread,  // prepared for reads that have not come
  };

  // The capability will serve only reads with the id and the stamp of `wanted`. `asked` is a time from before the
  // request was sent.
  void add(const NeedleRange& wanted, Capability capability, Instant asked);

  bool covers(const NeedleRange& wanted, Instant now) const;

  // A capability under which a READ of `wanted` may be posted now, or null. Its lease is not handed back while the
  // caller holds the pointer.
  std::shared_ptr<const Capability> use(const NeedleRange& wanted, Instant now);

  // Offers this needle's capabilities no more, or those for any address but these.
  void retire(const FileId& id);
  void retire_except(const std::vector<HostPort>& endpoints);

  // Forgets leases that are no longer worth their pinned memory, and then the least recently used until they pin no
  // more than `max_bytes`. Returns those that the exporter needs back, at most kMaxLeases.
  std::vector<LeaseId> take_finished(Instant now, Also also, std::uint64_t max_bytes = kMaxLeasedBytes);

  bool empty() const { return count_ == 0; }
  std::uint64_t pinned_bytes() const { return pinned_bytes_; }

  // Keeps a refusal that would hold for any range of the needle, or for its whole volume, and ignores the others.
  void remember(const FileId& id, Refusal refusal, Instant now);
  std::optional<Refusal> refusal(const FileId& id, Instant now) const;

 private:
  static constexpr std::size_t kShards = 32;
  static constexpr std::size_t kMaxRefusalsInShard = 128;

  enum class Use { kUnread, kPartlyRead, kUsedUp };

  struct Lease {
    std::shared_ptr<const Capability> capability;
    std::int64_t stamp = 0;
    Instant post_before;
    Instant last_used;
    Use use = Use::kUnread;

    bool allows(const NeedleRange& wanted, Instant now) const {
      return now < post_before && stamp == wanted.stamp && capability->range().contains(wanted.range);
    }
    bool in_use() const { return capability.use_count() > 1; }
  };
  using Leases = std::unordered_multimap<FileId, Lease>;

  struct Refused {
    Refusal refusal;
    Instant until;
  };

  struct Needles {
    Leases leases;
    std::unordered_map<FileId, Refused> refusals;  // a whole volume is under needle 0, which is never assigned
  };

  auto& shard_of(const FileId& id) const { return shards_.of(raw(id.needle) + raw(id.volume)); }
  void shed_oldest(std::size_t max_leases, std::uint64_t max_bytes, std::vector<LeaseId>& finished);
  Leases::iterator hand_back(Leases& leases, Leases::iterator lease, std::vector<LeaseId>& finished);

  Sharded<Needles, kShards> shards_;
  std::atomic<std::size_t> count_ = 0;
  std::atomic<std::uint64_t> pinned_bytes_ = 0;
};

}  // namespace sw
