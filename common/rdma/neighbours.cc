#include "common/rdma/neighbours.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <cstring>
#include <map>
#include <set>
#include <span>

#include "common/rdma/verbs.h"

namespace sw::rdma {
namespace {

std::span<const std::byte> bits_of(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    return std::as_bytes(std::span(&reinterpret_cast<const sockaddr_in&>(address).sin_addr, 1));
  }
  return std::as_bytes(std::span(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, 1));
}

bool is_on_subnet(const ifaddrs& local, const sockaddr& peer) {
  if (local.ifa_addr == nullptr || local.ifa_netmask == nullptr) return false;
  if (local.ifa_addr->sa_family != peer.sa_family || (local.ifa_flags & IFF_UP) == 0) return false;
  const auto ours = bits_of(*local.ifa_addr);
  const auto mask = bits_of(*local.ifa_netmask);
  const auto theirs = bits_of(peer);
  for (std::size_t at = 0; at < ours.size(); ++at) {
    if (((ours[at] ^ theirs[at]) & mask[at]) != std::byte{0}) return false;
  }
  return true;
}

// One address for each interface.
std::map<std::string, SocketAddress> interfaces_beside(const SocketAddress& peer) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, Destroyer<::freeifaddrs>> listed(first);
  std::map<std::string, SocketAddress> found;
  for (const ifaddrs* local = first; local != nullptr; local = local->ifa_next) {
    if (!is_on_subnet(*local, *peer.get())) continue;
    SocketAddress address{.length = peer.length};
    std::memcpy(&address.storage, local->ifa_addr, address.length);
    found.emplace(local->ifa_name, address);
  }
  return found;
}

}  // namespace

std::vector<std::string> sources_beside(const HostPort& peer, const FabricOptions& options) {
  const auto addresses = resolve(peer);
  if (!addresses) return {};
  const auto interfaces = interfaces_beside(addresses->front());
  if (interfaces.size() < 2) return {};
  const auto channel = open_channel();
  if (!channel) return {};

  std::vector<std::string> sources;
  std::set<std::pair<ibv_context*, std::uint8_t>> ports;
  for (const auto& [name, address] : interfaces) {
    // Binding tells which device an address is on.
    const auto id = open_id(**channel, options);
    if (!id || rdma_bind_addr(id->get(), const_cast<sockaddr*>(address.get())) != 0) continue;
    ibv_context* const context = (*id)->verbs;
    if (context == nullptr || !options.allows(ibv_get_device_name(context->device))) continue;
    if (ports.emplace(context, (*id)->port_num).second) sources.push_back(address.numeric().host);
  }
  return sources;
}

}  // namespace sw::rdma
