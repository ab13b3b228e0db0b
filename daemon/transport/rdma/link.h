#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "common/rdma/connection.h"
#include "daemon/transport/direct_reader.h"
#include "daemon/transport/rdma/capability_cache.h"
#include "daemon/transport/rdma/control_client.h"

namespace sw {

// Why a read did not go by RDMA.
struct Setback {
  enum class Scope {
    kRead,        // this read alone
    kControl,     // the control plane; the connection is unharmed
    kConnection,  // this read found the connection unfit
    kBystander,   // the connection broke under this read, which deserves another try
  };

  Scope scope = Scope::kRead;
  Error reason;        // a few fixed words
  std::string detail;  // the cause and the cure, if the scope is wider than the read

  // For a failed control call.
  static Setback of_control(const Error& failure);
};

// One connection to an exporter, with the capabilities that were granted to it. They end together: the exporter drops
// a client id's leases when its connection closes. Safe from any thread.
class Link {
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
  Link(Identity identity, std::unique_ptr<rdma::QueuePair> queue_pair, ControlClient& control, const Clock& clock,
       Duration timeout);

  // As DirectReader::read. Nothing on success.
  std::optional<Setback> read(const DirectRead& request, Buffer& destination);

  // For when reads have stopped: hands back the leases that no next prepare will. May make a control call.
  void release_idle_leases();

  // Why the connection is unfit, if it is. Does not wait.
  std::optional<Setback> fault();

  const HostPort& endpoint() const { return identity_.endpoint; }
  std::string description() const { return connection_.description(); }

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
  rdma::Connection connection_;

  std::mutex mutex_;
  std::condition_variable answered_;
  CapabilityCache cache_;
  std::unordered_set<FileId> asked_for_;  // whole needles in control calls that are under way
  std::uint64_t failed_calls_ = 0;
  Setback last_failure_;
  bool exporter_is_full_ = false;
};

}  // namespace sw
