// The client's side of an exporter's control plane, which proto/volume_server.proto defines.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "client/chunks/direct_reader.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/rdma/remote.h"
#include "common/security/grpc_keyring.h"

namespace sw {

enum class LeaseId : std::uint64_t {};

// Of a capability that pins nothing of its own, and so need not be handed back.
inline constexpr LeaseId kNoLease{};

// The right to READ part of one needle, as the exporter stated it.
struct Capability {
  HostPort endpoint;
  rdma::RemoteRange remote;
  std::uint64_t offset = 0;  // in the needle, of the first byte of `remote`
  std::uint64_t needle_length = 0;
  std::uint32_t crc = 0;  // of the whole needle
  LeaseId lease{};
  Duration lease_time{};
  std::string block_sums;  // as the needle stores them; only if a part of it was asked for

  ByteRange range() const { return {offset, remote.length}; }
  std::uint64_t pinned_bytes() const { return lease == kNoLease ? 0 : remote.length; }
};

enum class Refusal {
  kDisabled,
  kVolumeNotRegistered,
  kNotFound,
  kExpired,
  kGzip,
  kManifest,
  kOutOfRange,
  kCorrupt,
  kBusy,
  kTooLarge,
  kUnauthorised,
};

struct PrepareRequest {
  NeedleRange wanted;
  bool may_widen = false;
  HostPort endpoint;  // that the key is wanted for
};

using PrepareAnswer = std::variant<Capability, Refusal>;

struct PreparedBatch {
  std::vector<PrepareAnswer> answers;
  std::optional<std::uint64_t> share;  // the most bytes to hold leases on
  bool crowded = false;                // others need each lease back as soon as it is used up
  std::optional<std::size_t> endpoints;
};

// Errors name the cause and the cure: kTimedOut or kUnavailable if the exporter was not reached.
// Safe from any thread.
class ControlClient {
 public:
  virtual ~ControlClient() = default;

  static constexpr std::size_t kMaxEndpoints = 8;

  // Where to connect, never nowhere; kUnsupported if the exporter has RDMA off.
  virtual Result<std::vector<HostPort>> endpoints(Duration timeout) = 0;

  // Hands back `finished`, then answers each request, in order. At most 256 requests and 4096 leases. The first may
  // wait half of the timeout for room in the pin budget.
  virtual Result<PreparedBatch> prepare(rdma::ClientId client, std::span<const PrepareRequest> requests,
                                        std::span<const LeaseId> finished, Duration timeout) = 0;

  virtual Status release(rdma::ClientId client, std::span<const LeaseId> finished, Duration timeout) = 0;
};

// Speaks gRPC to `exporter`, never through a proxy. Connects when first used. If there is no address, every call
// fails with the reason for that.
std::unique_ptr<ControlClient> make_control_client(const GrpcKeyring& keyring, Result<HostPort> exporter);

// What an exporter tells the doctor of itself.
struct ExporterDescription {
  struct Port {
    HostPort endpoint;
    std::string link_type;
    std::uint32_t mtu = 0;
  };

  std::string version;
  std::vector<Port> ports;
  std::string trouble;  // why it can't serve its volumes, with the cure; or empty
};

// Fails as ControlClient::endpoints does.
Result<ExporterDescription> describe_exporter(const GrpcKeyring& keyring, Result<HostPort> exporter, Duration timeout);

}  // namespace sw
