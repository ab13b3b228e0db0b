#include "daemon/transport/volume_directory.h"

#include <algorithm>

#include "common/base/hash.h"
#include "common/base/random.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

// A server relays reads of a volume that has left it, so an old location may never fail by itself.
constexpr Duration kLocationLifetime = 60s;
constexpr Duration kSuspicion = 30s;
constexpr std::size_t kMostVolumes = 65536;
constexpr std::size_t kMostServers = 65536;

}  // namespace

VolumeDirectory::VolumeDirectory(VolumeLocator& filer, Route route, const Clock& clock)
    : filer_(filer), route_(std::move(route)), clock_(clock), salt_(random_u64()) {}

const HostPort& VolumeDirectory::address_of(const VolumeLocation& location) const {
  if (route_.access == VolumeAccess::kFilerProxy) return route_.filer_http;
  return route_.access == VolumeAccess::kPublicUrl ? location.public_address : location.address;
}

Result<std::vector<HostPort>> VolumeDirectory::servers(VolumeId volume) {
  const Instant now = clock_.now();
  std::unique_lock lock(mutex_);
  if (const auto known = volumes_.find(volume); known != volumes_.end()) {
    if (now < known->second.expires) return healthy_first(known->second.servers, now);
    // Only this call waits for the filer; the others go on with what is known, unless that has failed.
    if (known->second.expires != Instant()) known->second.expires = now + kSuspicion;
  }
  lock.unlock();
  auto located = filer_.locate(volume);
  lock.lock();

  if (!located) {
    // The servers may well be up while the filer is not.
    const auto known = volumes_.find(volume);
    if (known == volumes_.end() || located.failed_with(Errc::kInterrupted)) return located.error();
    known->second.expires = clock_.now() + kSuspicion;
    return healthy_first(known->second.servers, now);
  }
  std::ranges::sort(*located, {}, [&](const VolumeLocation& location) {
    const bool elsewhere = !route_.data_center.empty() && location.data_center != route_.data_center;
    return std::pair(elsewhere, stable_hash(location.address.host, {location.address.port, raw(volume), salt_}));
  });
  std::vector<HostPort> servers;
  for (const VolumeLocation& location : *located) {
    servers.push_back(address_of(location));
    if (grpc_ports_.size() >= kMostServers) grpc_ports_.erase(grpc_ports_.begin());
    if (location.grpc_port) grpc_ports_[servers.back()] = *location.grpc_port;
  }
  servers.erase(std::unique(servers.begin(), servers.end()), servers.end());
  if (volumes_.size() >= kMostVolumes) volumes_.erase(volumes_.begin());
  volumes_[volume] = {servers, now + kLocationLifetime};
  return healthy_first(std::move(servers), now);
}

std::optional<HostPort> VolumeDirectory::likely_server(VolumeId volume) {
  const std::lock_guard lock(mutex_);
  const auto known = volumes_.find(volume);
  if (known == volumes_.end()) return std::nullopt;
  return healthy_first(known->second.servers, clock_.now()).front();
}

std::optional<std::uint16_t> VolumeDirectory::grpc_port(const HostPort& server) {
  const std::lock_guard lock(mutex_);
  const auto known = grpc_ports_.find(server);
  if (known == grpc_ports_.end()) return std::nullopt;
  return known->second;
}

std::vector<HostPort> VolumeDirectory::healthy_first(std::vector<HostPort> servers, Instant now) {
  if (suspected_until_.empty()) return servers;
  std::erase_if(suspected_until_, [now](const auto& suspect) { return suspect.second < now; });
  auto healthy_end = servers.begin();
  for (auto at = servers.begin(); at != servers.end(); ++at) {
    if (!suspected_until_.contains(*at)) std::iter_swap(healthy_end++, at);
  }
  return servers;
}

void VolumeDirectory::doubt(VolumeId volume) {
  const std::lock_guard lock(mutex_);
  if (const auto known = volumes_.find(volume); known != volumes_.end()) known->second.expires = {};
}

void VolumeDirectory::suspect(const HostPort& server) {
  const std::lock_guard lock(mutex_);
  suspected_until_[server] = clock_.now() + kSuspicion;
}

}  // namespace sw
