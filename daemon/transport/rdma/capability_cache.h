#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "common/base/clock.h"
#include "daemon/transport/rdma/control_client.h"

namespace sw {

// What one exporter has granted to one connection, and what it has lately refused. Not thread-safe.
class CapabilityCache {
 public:
  // Beyond either limit, the least recently used leases are handed back.
  static constexpr std::size_t kMostLeases = 2048;
  static constexpr std::uint64_t kMostLeasedBytes = kGiB;

  static constexpr std::size_t kMostRefusals = 4096;
  static constexpr Duration kRefusalLife = std::chrono::seconds(1);

  // Which leases to hand back, besides those that are used up or too near their end.
  enum class Also {
    kNothing,
    kUnread,      // prepared for reads that have not come
    kPartlyRead,  // kept for further random reads
  };

  // `asked` is a time from before the request was sent.
  void add(const FileId& id, Capability capability, Instant asked);

  bool covers(const NeedleRange& wanted, Instant now) const;

  // A capability under which a READ of `wanted` may be posted now, or null. Its lease is not handed back while the
  // caller holds the pointer, which it may drop from any thread.
  std::shared_ptr<const Capability> use(const NeedleRange& wanted, Instant now);

  // Offers this needle's capabilities no more.
  void retire(const FileId& id);

  // Forgets leases that are no longer worth their pinned memory, and returns at most kMostLeases of them.
  std::vector<LeaseId> take_finished(Instant now, Also also);

  // Keeps a refusal that would hold for any range of the needle, or for its whole volume, and ignores the others.
  void remember(const FileId& id, Refusal refusal, Instant now);
  std::optional<Refusal> refusal(const FileId& id, Instant now) const;

 private:
  enum class Use { kUnread, kPartlyRead, kUsedUp };

  struct Lease {
    std::shared_ptr<const Capability> capability;
    Instant post_before;
    Instant last_used;
    Use use = Use::kUnread;

    bool allows(ByteRange range, Instant now) const { return now < post_before && capability->range().contains(range); }
    bool in_use() const { return capability.use_count() > 1; }
  };
  using Leases = std::unordered_multimap<FileId, Lease>;

  struct Refused {
    Refusal refusal;
    Instant until;
  };

  void shed_oldest(std::vector<LeaseId>& finished);
  Leases::iterator hand_back(Leases::iterator lease, std::vector<LeaseId>& finished);

  Leases leases_;
  std::uint64_t leased_bytes_ = 0;
  std::unordered_map<FileId, Refused> refusals_;  // a whole volume is under needle 0, which is never assigned
};

}  // namespace sw
