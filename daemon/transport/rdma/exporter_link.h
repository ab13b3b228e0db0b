#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <vector>

#include "daemon/transport/rdma/capability_cache.h"
#include "daemon/transport/rdma/control_client.h"
#include "daemon/transport/rdma/link.h"

namespace sw {

// One connection to an exporter, with the capabilities that were granted to it. They end together: the exporter drops
// a client id's leases when its connection closes. Safe from any thread.
class ExporterLink final : public Link {
 public:
  // What one control call prepares, beyond the read that caused it.
  static constexpr std::size_t kMostUpcoming = 127;
  static constexpr std::uint64_t kMostUpcomingBytes = 64 * kMiB;

  struct Identity {
    HostPort server;    // the volume server's HTTP address
    HostPort endpoint;  // the exporter's RDMA address
    rdma::ClientId client{};
  };

  // `timeout` bounds each control call and each READ. `control` and `clock` must outlive the link.
  ExporterLink(Identity identity, std::unique_ptr<rdma::QueuePair> queue_pair, ControlClient& control,
               const Clock& clock, Duration timeout);

  std::optional<Setback> read(const DirectRead& request, Buffer& destination) override;
  void release_idle_leases() override;
  bool starts_on_trial() const override { return false; }

 private:
  using Grant = std::variant<std::shared_ptr<const Capability>, Setback>;

  Grant obtain(const DirectRead& request);
  std::optional<Setback> transfer(const DirectRead& request, const Capability& capability, Buffer& destination);

  // These need the mutex held.
  std::optional<Grant> known_answer(const NeedleRange& wanted);
  std::vector<PrepareRequest> plan_batch(const DirectRead& request, const std::vector<NeedleRange>& upcoming) const;
  Grant prepare(std::unique_lock<std::mutex>& lock, const std::vector<PrepareRequest>& batch);
  std::optional<Setback> admit(const NeedleRange& wanted, const PrepareAnswer& answer, Instant asked);

  const Identity identity_;
  ControlClient& control_;
  const Clock& clock_;
  const Duration timeout_;

  std::mutex mutex_;
  std::condition_variable answered_;
  CapabilityCache cache_;
  std::unordered_set<FileId> asked_for_;  // whole needles in control calls that are under way
  std::uint64_t failed_calls_ = 0;
  Setback last_failure_;
  bool exporter_is_full_ = false;
};

}  // namespace sw
