#pragma once

#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "daemon/filer/filer.h"

namespace sw {

// Remembers which servers hold each volume, and which of them have failed lately. Safe from any thread.
class VolumeDirectory {
 public:
  VolumeDirectory(VolumeLocator& filer, const Clock& clock);

  // The servers to try, best first. The order is steady, and differs between mounts to spread their load.
  Result<std::vector<HostPort>> servers(VolumeId volume);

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
  const Clock& clock_;
  const std::uint64_t salt_;

  std::mutex mutex_;
  std::unordered_map<VolumeId, Known> volumes_;
  std::map<HostPort, Instant> suspected_until_;
};

}  // namespace sw
