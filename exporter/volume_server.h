#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"
#include "common/security/grpc_keyring.h"

namespace sw::exporter {

struct MountedVolume {
  std::string collection;
  std::uint16_t revision = 0;
};

// The stock volume server beside us, which alone knows what is mounted. Safe from any thread.
class VolumeServer {
 public:
  virtual ~VolumeServer() = default;

  // kNotFound if it is not mounted as a plain volume, kTimedOut if the server is slow, else kUnavailable.
  virtual Result<MountedVolume> status_of(VolumeId id) = 0;
};

// Connects on demand, and waits 1.5 s for each answer. A server that fails its SigningCheck is unavailable.
std::unique_ptr<VolumeServer> volume_server_at(const GrpcKeyring& keyring, const HostPort& grpc_address,
                                               const HostPort& http_address);

}  // namespace sw::exporter
