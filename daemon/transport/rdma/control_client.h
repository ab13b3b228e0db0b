// The client's side of an exporter's control plane, which proto/volume_server.proto defines.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/rdma/remote.h"
#include "daemon/transport/direct_reader.h"

namespace sw {

enum class LeaseId : std::uint64_t {};

// The right to READ part of one needle, as the exporter stated it.
struct Capability {
  HostPort endpoint;
  rdma::RemoteRange remote;
  std::uint64_t offset = 0;  // in the needle, of the first byte of `remote`
  std::uint64_t needle_length = 0;
  std::uint32_t crc = 0;  // of the whole needle
  LeaseId lease{};
  Duration lease_time{};

  ByteRange range() const { return {offset, remote.length}; }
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
};

struct PrepareRequest {
  NeedleRange wanted;
  bool may_widen = false;
};

using PrepareAnswer = std::variant<Capability, Refusal>;

// Errors name the cause and the cure: kTimedOut or kUnavailable if the exporter was not reached.
// Safe from any thread.
class ControlClient {
 public:
  virtual ~ControlClient() = default;

  // Where to connect; kUnsupported if the exporter has RDMA off.
  virtual Result<HostPort> endpoint(Duration timeout) = 0;

  // Hands back `finished`, then answers each request, in order. At most 256 requests and 4096 leases.
  virtual Result<std::vector<PrepareAnswer>> prepare(rdma::ClientId client, std::span<const PrepareRequest> requests,
                                                     std::span<const LeaseId> finished, Duration timeout) = 0;

  virtual Status release(rdma::ClientId client, std::span<const LeaseId> finished, Duration timeout) = 0;
};

// Speaks gRPC to `exporter`, never through a proxy. Connects when first used. If there is no address, every call
// fails with the reason for that.
std::unique_ptr<ControlClient> make_control_client(Result<HostPort> exporter);

}  // namespace sw
