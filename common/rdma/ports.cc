#include "common/rdma/ports.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "common/base/parse.h"
#include "common/rdma/contexts.h"
#include "common/rdma/verbs.h"

namespace sw::rdma {
namespace {

namespace fs = std::filesystem;

// The kernel takes a table of under 64 KiB.
constexpr std::size_t kMaxGids = 1024;

// IPv4 is mapped, as in a GID.
in6_addr as_ipv6(const sockaddr& address) {
  if (address.sa_family == AF_INET6) return reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  in6_addr mapped{};
  mapped.s6_addr[10] = mapped.s6_addr[11] = 0xff;
  std::memcpy(&mapped.s6_addr[12], &reinterpret_cast<const sockaddr_in&>(address).sin_addr, sizeof(in_addr));
  return mapped;
}

std::string subnet_of(const ifaddrs& local) {
  const in6_addr address = as_ipv6(*local.ifa_addr);
  const in6_addr mask = as_ipv6(*local.ifa_netmask);
  std::string bytes;
  for (std::size_t at = 0; at < sizeof address; ++at)
    bytes += static_cast<char>(address.s6_addr[at] & mask.s6_addr[at]);
  return bytes;
}

std::vector<ibv_gid_entry> gids_of(ibv_context* context, int port) {
  std::vector<ibv_gid_entry> gids(kMaxGids);
  gids.resize(std::max<ssize_t>(ibv_query_gid_table(context, gids.data(), gids.size(), 0), 0));
  std::erase_if(gids, [&](const ibv_gid_entry& gid) { return std::cmp_not_equal(gid.port_num, port); });
  return gids;
}

std::vector<std::string> interfaces_of(const Port& port, const std::vector<ibv_gid_entry>& gids) {
  std::vector<std::string> names;
  const auto add = [&](std::string name) {
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  };
  for (const ibv_gid_entry& gid : gids) {
    std::array<char, IF_NAMESIZE> name{};
    if (::if_indextoname(gid.ndev_ifindex, name.data()) != nullptr) add(name.data());
  }
  if (!names.empty()) return names;
  // InfiniBand ties no GID to an interface, and a RoCE port with no address may have no GID.
  const fs::path directory = fs::path(kSysfsDevices) / port.device;
  add(read_setting(directory / "parent"));
  std::error_code none;
  for (const auto& entry : fs::directory_iterator(directory / "device/net", none)) {
    if (read_setting(entry.path() / "dev_port") == std::to_string(port.number - 1)) add(entry.path().filename());
  }
  return names;
}

std::vector<Port::Address> addresses_of(const Port& port, const std::vector<ibv_gid_entry>& gids) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, Destroyer<::freeifaddrs>> listed(first);
  std::vector<Port::Address> found;
  for (const ifaddrs* local = first; local != nullptr; local = local->ifa_next) {
    const int family = local->ifa_addr == nullptr || local->ifa_netmask == nullptr ? 0 : local->ifa_addr->sa_family;
    const std::string label = local->ifa_name;
    const std::string interface = label.substr(0, label.find(':'));
    if ((family != AF_INET && family != AF_INET6) || std::ranges::count(port.interfaces, interface) == 0) continue;
    const in6_addr bits = as_ipv6(*local->ifa_addr);
    if (IN6_IS_ADDR_LINKLOCAL(&bits)) continue;
    SocketAddress address{.length =
                              static_cast<socklen_t>(family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6))};
    std::memcpy(&address.storage, local->ifa_addr, address.length);
    const bool has_gid = std::ranges::any_of(gids, [&](const ibv_gid_entry& gid) {
      return gid.gid_type == IBV_GID_TYPE_ROCE_V2 && std::memcmp(gid.gid.raw, &bits, sizeof bits) == 0;
    });
    found.push_back({address.numeric().host, interface, subnet_of(*local), has_gid});
  }
  return found;
}

}  // namespace

const Port::Address* Port::find(const std::string& ip) const {
  const auto found = std::ranges::find(addresses, ip, &Address::ip);
  return found == addresses.end() ? nullptr : &*found;
}

std::map<std::string, std::uint64_t> Port::trouble_counters() const {
  constexpr std::array kSigns = {"retry", "retrans", "discard", "seq_err", "out_of_seq", "duplicate", "timeout_err"};
  std::map<std::string, std::uint64_t> counters;
  for (const char* kind : {"counters", "hw_counters"}) {
    std::error_code none;
    const std::string directory = fmt::format("{}/{}/ports/{}/{}", kSysfsDevices, device, number, kind);
    for (const auto& entry : fs::directory_iterator(directory, none)) {
      const std::string name = entry.path().filename();
      const auto shows = [&](const char* sign) { return lowercase(name).find(sign) != std::string::npos; };
      if (std::ranges::any_of(kSigns, shows)) counters[name] = parse_digits(read_setting(entry.path())).value_or(0);
    }
  }
  return counters;
}

std::vector<Port> list_ports() {
  std::vector<Port> ports;
  for (const ContextHandle& context : list_contexts()) {
    ibv_device_attr device{};
    if (ibv_query_device(context.get(), &device) != 0) continue;
    for (int number = 1; number <= device.phys_port_cnt; ++number) {
      ibv_port_attr state{};
      if (ibv_query_port(context.get(), number, &state) != 0) continue;
      const bool roce = state.link_layer == IBV_LINK_LAYER_ETHERNET;
      Port port{.device = ibv_get_device_name(context->device),
                .number = number,
                .active = state.state == IBV_PORT_ACTIVE,
                .awaits_subnet_manager = !roce && state.state == IBV_PORT_INIT,
                .link_type = roce ? "RoCE" : "InfiniBand",
                .mtu = 128U << state.active_mtu};
      const auto gids = gids_of(context.get(), number);
      port.interfaces = interfaces_of(port, gids);
      port.addresses = addresses_of(port, gids);
      ports.push_back(std::move(port));
    }
  }
  return ports;
}

std::optional<Port> port_with(const std::string& ip) {
  for (Port& port : list_ports()) {
    if (port.find(ip) != nullptr) return std::move(port);
  }
  return std::nullopt;
}

std::string read_setting(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

}  // namespace sw::rdma
