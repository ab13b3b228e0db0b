#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "common/base/mutex.h"
#include "common/base/thread_pool.h"
#include "exporter/lease_table.h"

namespace sw::exporter {

// The regions of --rdma.scope=volume. A .dat is registered in the background when it is first read, as far as it has
// been indexed; what it grows by is added in further regions, so that no key ever has to change for that. Safe from any
// thread.
class WholeVolumes {
 public:
  // Growth gets a region once it is this much, or as much as is registered already.
  static constexpr std::uint64_t kGrowthStep = 64 * kMiB;
  static constexpr std::size_t kMaxRegions = 8192;

  // Enough for a volume that is small or in memory, which is then never served by needle.
  static constexpr Duration kMaxWait = std::chrono::milliseconds(500);

  static constexpr Duration kRetryAfter = std::chrono::seconds(10);

  // Pins only what it can set aside from `budget`. A volume's regions go once nobody has asked for them for `keep_for`.
  // The references must outlive this.
  WholeVolumes(LeaseTable& budget, const Clock& clock, Duration keep_for);
  ~WholeVolumes();

  // Where peers find this range of an indexed needle. Nothing if no region covers it: the caller then serves it by
  // needle. Starts a registration if one is due, and waits up to `timeout` for one that is under kMaxWait old.
  std::optional<rdma::RemoteRange> find(const std::shared_ptr<Volume>& volume, const std::shared_ptr<Fabric>& fabric,
                                        ByteRange in_file, Duration timeout);

  // A registration that is under way is interrupted, and its key is never given out.
  void revoke(Opening opening);
  void revoke(const Fabric& fabric);

  // Revokes what has gone unused.
  void sweep();

 private:
  struct Region {
    ByteRange range;
    std::uint64_t pinned = 0;  // 0 if it is paged on demand
    std::unique_ptr<Exposure> exposure;
  };

  // One opening of a volume on one fabric.
  struct Registration {
    Opening opening{};
    std::shared_ptr<Fabric> fabric;
    std::vector<Region> regions SW_GUARDED_BY(&WholeVolumes::mutex_);           // in the file's order
    std::optional<Instant> growing_since SW_GUARDED_BY(&WholeVolumes::mutex_);  // in real time, as waits are
    Instant last_asked SW_GUARDED_BY(&WholeVolumes::mutex_);
    Instant next_attempt SW_GUARDED_BY(&WholeVolumes::mutex_) = Instant::min();
    std::string obstacle SW_GUARDED_BY(&WholeVolumes::mutex_);  // as last logged
    std::stop_source revoked;

    std::uint64_t covered() const SW_REQUIRES(&WholeVolumes::mutex_) {
      return regions.empty() ? 0 : regions.back().range.end();
    }
    std::optional<rdma::RemoteRange> locate(ByteRange in_file) const SW_REQUIRES(&WholeVolumes::mutex_);
  };
  using RegistrationPtr = std::shared_ptr<Registration>;

  void grow_if_due(const RegistrationPtr& registration, const std::shared_ptr<Volume>& volume, std::uint64_t end)
      SW_REQUIRES(mutex_);
  void put_off(Registration& registration, const Volume& volume, const std::string& obstacle) SW_REQUIRES(mutex_);

  void grow(Registration& registration, const Volume& volume, Region region);
  void revoke_if(const std::function<bool(const Registration&)>& should_revoke);
  void destroy(Region region);

  LeaseTable& budget_;
  const Clock& clock_;
  const Duration keep_for_;

  Mutex mutex_;
  std::condition_variable settled_;
  std::map<std::pair<Opening, const Fabric*>, RegistrationPtr> registrations_ SW_GUARDED_BY(mutex_);
  std::size_t regions_ SW_GUARDED_BY(mutex_) = 0;  // with those that are being registered or revoked

  ThreadPool workers_;  // last, so that it stops first
};

}  // namespace sw::exporter
