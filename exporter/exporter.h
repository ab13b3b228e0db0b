#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/grace.h"
#include "common/base/host_port.h"
#include "common/base/mutex.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"
#include "exporter/accounts.h"
#include "exporter/fabric.h"
#include "exporter/lease_table.h"
#include "exporter/volume_set.h"
#include "exporter/whole_volumes.h"

namespace sw::exporter {

struct ReadRequest {
  FileId id;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;  // 0 means to the end
  bool may_widen = false;
  std::string rdma_ip;  // of the fabric that the key is wanted on; if there is none such, the first is used
};

struct Capability {
  HostPort endpoint;
  Grant grant;
  ByteRange range;  // of the payload
  std::uint64_t needle_length = 0;
  std::uint32_t crc = 0;
  Duration lease{};
  std::string block_sums;  // only if a part was asked for
};

// What a key opens.
enum class Scope { kNeedle, kVolume };

struct ExportPolicy {
  bool enabled = true;
  std::uint64_t pin_budget = 0;
  Duration lease{};
  Duration read_timeout{};  // a region stays this long past its lease, for READs still in flight
  Scope scope = Scope::kNeedle;
  std::string why_disabled = "the exporter runs with --rdma.enabled=false";
};

// Decides who may READ what, and for how long. Every error is a refusal. Safe from any thread.
class Exporter {
 public:
  static constexpr std::uint64_t kMaxRangeLength = 256 * kMiB;
  // Not every client checks a part of a needle, so up to this size we check all of it, as the volume server does.
  static constexpr std::uint64_t kMaxCheckedLength = 1 * kMiB;

  // Grants nothing until a fabric is attached. `server` and `clock` must outlive it.
  Exporter(VolumeDirectories directories, const ExportPolicy& policy, VolumeServer& server, const Clock& clock);

  // All fabrics share the one pin budget. Detaching one revokes its keys.
  void attach(std::shared_ptr<Fabric> fabric);
  void detach(const Fabric& fabric);

  // The cause and the cure that clients are told whenever no fabric is attached.
  void explain_outage(std::string_view why);

  // Never empty. The first fails during a grace period too.
  Result<std::vector<HostPort>> endpoints() const;
  Result<std::vector<HostPort>> listeners() const;

  // One answer for each request. The first may wait for room in the pin budget. The others count as read-ahead, and are
  // refused as busy beyond the client's share, or once `timeout` has run out. `machine` is as in Claim.
  std::vector<Result<Capability>> prepare(std::span<const ReadRequest> requests, ClientId client, Duration timeout,
                                          Duration wait_for_room = {}, std::string_view machine = {});

  Advice advice_for(ClientId client) const { return leases_.advice_for(client); }

  void release(ClientId client, std::span<const LeaseId> lease_ids);
  void release_all(ClientId client);

  // While it holds, every request is refused.
  Grace& grace() { return grace_; }

  // 0 once no key may still be in use. All keys of --rdma.scope=volume count as one.
  std::size_t leases() const;
  std::vector<telemetry::SessionView> leased(std::size_t max) const { return leases_.leased(max, policy_.lease); }
  LeaseTable::Usage usage() const { return leases_.usage(); }

  Accounts& accounts() { return accounts_; }
  VolumeSet& volumes() { return volumes_; }

  // Revocation and expiry happen in these two, so call each twice a second. They are apart because the second waits
  // for the volume server.
  void check_files_and_leases();
  void check_mounts() { volumes_.check_mounts(); }

 private:
  using FabricPtr = std::shared_ptr<Fabric>;

  Result<FabricPtr> fabric_at(std::string_view ip) const;
  bool is_attached(const FabricPtr& fabric) const;
  Result<Capability> prepare_in(const std::shared_ptr<Volume>& volume, const ReadRequest& request, const Claim& claim,
                                Instant give_up);
  Result<Capability> prepare_test_needle(const ReadRequest& request, const Claim& claim);
  void account(const ReadRequest& request, const Claim& claim, bool volume_exists, Instant began,
               const Result<Capability>& answer);
  bool needs_more_queue_pairs(const RegionName& whole, const Volume& volume);
  void revoke(Opening opening);
  void revoke(const Fabric& fabric);

  const ExportPolicy policy_;
  const Clock& clock_;
  Accounts accounts_;
  Grace grace_;
  std::atomic<std::size_t> preparing_ = 0;
  std::atomic<Instant> volume_keys_used_until_ = Instant::min();
  LeaseTable leases_;
  WholeVolumes whole_volumes_;
  VolumeSet volumes_;

  mutable Mutex mutex_;
  std::vector<FabricPtr> fabrics_ SW_GUARDED_BY(mutex_);
  Error outage_ SW_GUARDED_BY(mutex_);
  // Large needles that are not yet worth a copy.
  std::set<std::pair<Opening, NeedleId>> asked_once_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::exporter
