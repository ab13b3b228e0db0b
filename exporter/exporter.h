#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"
#include "exporter/fabric.h"
#include "exporter/lease_table.h"
#include "exporter/volume_set.h"

namespace sw::exporter {

struct ReadRequest {
  FileId id;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;  // 0 means to the end
  bool may_widen = false;
};

struct Capability {
  HostPort endpoint;
  Grant grant;
  ByteRange range;  // of the payload
  std::uint64_t needle_length = 0;
  std::uint32_t crc = 0;
  Duration lease{};
};

struct ExportPolicy {
  bool enabled = true;
  std::uint64_t pin_budget = 0;
  Duration lease{};
  Duration read_timeout{};  // a region stays this long past its lease, for READs still in flight
};

// Decides who may READ what, and for how long. Every error is a refusal. Safe from any thread.
class Exporter {
 public:
  static constexpr std::uint64_t kLongestRange = 256 * kMiB;
  // A client can't check part of a needle, so up to this size we do, as the volume server does.
  static constexpr std::uint64_t kLongestChecked = 1 * kMiB;

  // Grants nothing until a fabric is attached.
  Exporter(VolumeFolders folders, ExportPolicy policy, VolumeServer& server, const Clock& clock);

  // Both revoke every key of the fabric that was attached before. `why` tells clients the cause and the cure.
  void attach(std::shared_ptr<Fabric> fabric);
  void detach(const std::string& why);

  Result<HostPort> endpoint() const;

  // One answer for each request. All but the first are refused as busy once `patience` has run out.
  std::vector<Result<Capability>> prepare(std::span<const ReadRequest> requests, ClientId client, Duration patience);

  void release(ClientId client, std::span<const LeaseId> lease_ids);
  void release_all(ClientId client);

  // Revocation and expiry happen in these two, so call each twice a second. They are apart because the second waits
  // for the volume server.
  void check_files_and_leases();
  void check_mounts() { volumes_.check_mounts(); }

 private:
  Result<std::shared_ptr<LeaseTable>> leases() const;
  void replace_leases(Result<std::shared_ptr<LeaseTable>> table);
  Result<Capability> prepare_in(const Volume& volume, const ReadRequest& request, ClientId client);
  bool worth_widening(const RegionName& whole, const Volume& volume, const LeaseTable& table);
  void revoke(Opening opening);

  const ExportPolicy policy_;
  const Clock& clock_;
  VolumeSet volumes_;

  mutable std::mutex mutex_;
  Result<std::shared_ptr<LeaseTable>> leases_;  // or why there is no fabric
  std::set<RegionName> asked_once_;             // large needles that are not yet worth a copy
};

}  // namespace sw::exporter
