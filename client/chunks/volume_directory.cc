#include "client/chunks/volume_directory.h"

#include <algorithm>
#include <span>

#include "common/base/hash.h"
#include "common/base/random.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

// A server relays reads of a volume that has left it, so an old location may never fail by itself.
constexpr Duration kLocationLifetime = 60s;
constexpr Duration kSuspicion = 30s;
constexpr std::size_t kMaxVolumesInShard = 1024;

}  // namespace

VolumeDirectory::VolumeDirectory(VolumeLocator& filer, Route route, const Clock& clock)
    : filer_(filer), route_(std::move(route)), clock_(clock), salt_(random_u64()) {}

const HostPort& VolumeDirectory::address_of(const VolumeLocation& location) const {
  if (route_.access == VolumeAccess::kFilerProxy) return location.relay;
  return route_.access == VolumeAccess::kPublicUrl ? location.public_address : location.address;
}

Result<Replicas> VolumeDirectory::replicas(const FileId& id) {
  const Instant now = clock_.now();
  SW_ASSIGN(Known known, look_up(id.volume, now));
  Replicas replicas = in_order(std::move(known.servers), id, now);
  replicas.confirmed_ = known.confirmed;
  return replicas;
}

Result<VolumeDirectory::Known> VolumeDirectory::look_up(VolumeId volume, Instant now) {
  auto& shard = volumes_.of(raw(volume));
  MutexLock lock(shard.mutex);
  if (const auto known = shard.value.find(volume); known != shard.value.end()) {
    if (now < known->second.expires) return known->second;
    // Only this call waits for the filer; the others go on with what is known, unless that has failed.
    if (known->second.expires != Instant()) known->second.expires = now + kSuspicion;
  }
  lock.unlock();
  auto located = filer_.locate(volume);
  lock.lock();
  if (!located) {
    // The servers may well be up while the filer is not.
    const auto known = shard.value.find(volume);
    if (known == shard.value.end() || located.failed_with(Errc::kInterrupted)) return located.error();
    known->second.expires = clock_.now() + kSuspicion;
    known->second.confirmed = false;
    return known->second;
  }
  if (shard.value.size() >= kMaxVolumesInShard) shard.value.erase(shard.value.begin());
  return shard.value[volume] = {servers_at(*std::move(located)), now + kLocationLifetime};
}

std::optional<Replicas> VolumeDirectory::known_replicas(const FileId& id) const {
  auto& shard = volumes_.of(raw(id.volume));
  MutexLock lock(shard.mutex);
  const auto known = shard.value.find(id.volume);
  if (known == shard.value.end()) return std::nullopt;
  Servers servers = known->second.servers;
  lock.unlock();
  return in_order(std::move(servers), id, clock_.now());
}

VolumeDirectory::Servers VolumeDirectory::servers_at(std::vector<VolumeLocation> locations) const {
  const auto elsewhere = [&](const VolumeLocation& location) {
    return !route_.data_center.empty() && location.data_center != route_.data_center;
  };
  std::ranges::sort(locations, {}, elsewhere);
  std::vector<Replica> servers;
  for (const VolumeLocation& location : locations) {
    const HostPort& address = address_of(location);
    if (servers.size() == Replicas::kMaxCount || std::ranges::count(servers, address, &Replica::address) > 0) continue;
    const std::uint64_t seed = stable_hash(address.host, {address.port, salt_});
    servers.push_back({address, location.grpc_port, elsewhere(location), seed});
  }
  return std::make_shared<const std::vector<Replica>>(std::move(servers));
}

// By rendezvous hashing, so that a server's coming or going moves no other server's needles.
Replicas VolumeDirectory::in_order(Servers servers, const FileId& id, Instant now) const {
  Replicas replicas;
  replicas.all_ = std::move(servers);
  replicas.equals_ = replicas.size();
  if (replicas.size() <= 1) return replicas;

  const auto suspects = now < all_cleared_.load() ? suspected_until_.get() : nullptr;
  const auto suspected = [&](const HostPort& server) {
    if (!suspects) return false;
    const auto found = suspects->find(server);
    return found != suspects->end() && now < found->second;
  };
  struct Rank {
    std::uint8_t tier;
    std::uint64_t draw;
    std::uint8_t index;
  };
  std::array<Rank, Replicas::kMaxCount> storage;
  const auto ranks = std::span(storage).first(replicas.size());
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    const Replica& server = (*replicas.all_)[index];
    ranks[index] = {static_cast<std::uint8_t>((suspected(server.address) ? 2 : 0) + (server.elsewhere ? 1 : 0)),
                    stable_hash("", {server.seed, raw(id.needle)}), static_cast<std::uint8_t>(index)};
  }
  std::ranges::sort(ranks, {}, [](const Rank& rank) { return std::pair(rank.tier, rank.draw); });
  std::ranges::transform(ranks, replicas.order_.begin(), &Rank::index);
  replicas.equals_ = std::ranges::count(ranks, ranks.front().tier, &Rank::tier);
  return replicas;
}

void VolumeDirectory::invalidate(VolumeId volume) {
  auto& shard = volumes_.of(raw(volume));
  const MutexLock lock(shard.mutex);
  if (const auto known = shard.value.find(volume); known != shard.value.end()) known->second.expires = {};
}

void VolumeDirectory::suspect(const HostPort& server) {
  const MutexLock lock(suspecting_);
  const Instant now = clock_.now();
  auto suspects = *suspected_until_.get();
  std::erase_if(suspects, [now](const auto& suspect) { return suspect.second <= now; });
  suspects[server] = now + kSuspicion;
  suspected_until_.set(std::move(suspects));
  all_cleared_ = now + kSuspicion;
}

}  // namespace sw
