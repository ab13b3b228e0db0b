#pragma once

#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "daemon/filer/filer.h"
#include "daemon/transport/http_needles.h"

namespace sw {

// Remembers which servers hold each volume, and which of them have failed lately. Safe from any thread.
class VolumeDirectory {
 public:
  struct Route {
    VolumeAccess access = VolumeAccess::kDirect;
    HostPort filer_http;      // for kFilerProxy
    std::string data_center;  // servers there are preferred
  };

  VolumeDirectory(VolumeLocator& filer, Route route, const Clock& clock);

  // Where to send requests for this server.
  const HostPort& address_of(const VolumeLocation& location) const;

  // The servers to try, best first. The order is steady, and differs between mounts to spread their load.
  Result<std::vector<HostPort>> servers(VolumeId volume);

  // The first of those, if the volume has been seen before. Never waits.
  std::optional<HostPort> likely_server(VolumeId volume);

  // What the filer last gave as this server's gRPC port, if anything. Never waits.
  std::optional<std::uint16_t> grpc_port(const HostPort& server);

  // The next call for this volume asks the filer again.
  void doubt(VolumeId volume);

  // Puts the server last for a while.
  void suspect(const HostPort& server);

 private:
  struct Known {
    std::vector<HostPort> servers;
    Instant expires;
  };

  std::vector<HostPort> healthy_first(std::vector<HostPort> servers, Instant now);

  VolumeLocator& filer_;
  const Route route_;
  const Clock& clock_;
  const std::uint64_t salt_;

  std::mutex mutex_;
  std::unordered_map<VolumeId, Known> volumes_;
  std::map<HostPort, std::uint16_t> grpc_ports_;
  std::map<HostPort, Instant> suspected_until_;
};

}  // namespace sw
