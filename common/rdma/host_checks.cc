#include "common/rdma/host_checks.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <filesystem>
#include <set>
#include <span>

#include "common/base/memory_limits.h"
#include "common/base/parse.h"
#include "common/base/unique_fd.h"
#include "common/rdma/contexts.h"
#include "common/rdma/device.h"
#include "common/rdma/ports.h"
#include "common/rdma/verbs.h"

namespace sw::rdma {
namespace {

namespace fs = std::filesystem;
using telemetry::Findings;
using Names = std::set<std::string>;

constexpr const char* kSysfsNodes = "/sys/class/infiniband_verbs";

Names names_in(const fs::path& directory) {
  Names names;
  std::error_code none;
  for (const auto& entry : fs::directory_iterator(directory, none)) names.insert(entry.path().filename());
  return names;
}

bool exists(const char* path) {
  return ::access(path, F_OK) == 0;
}

Status try_node(const std::string& name) {
  const std::string path = "/dev/infiniband/" + name;
  if (UniqueFd(::open(path.c_str(), O_RDWR | O_CLOEXEC))) return {};
  const int cause = errno;
  return fail(Errc::kDenied, "{}; {}", system_error("cannot open " + path, cause).message,
              cause == EACCES
                  ? "chmod 666 " + path + " (the udev rules of rdma-core do that)"
                  : "run a container with --device /dev/infiniband, and restart a unit that is older than the device");
}

bool examine_drivers(Findings& findings) {
  const Names devices = names_in(kSysfsDevices);
  if (devices.empty()) {
    findings.failure("device", "the kernel has no RDMA device",
                     "load the card's driver, such as `modprobe mlx5_ib`; to try without a card: rdma link add rxe0 "
                     "type rxe netdev IFACE");
    return false;
  }
  for (const auto& [module, sign] : {std::pair("ib_uverbs", kSysfsNodes), {"rdma_ucm", "/sys/class/misc/rdma_cm"}}) {
    if (exists(sign)) continue;
    findings.failure("modules", fmt::format("{} is not loaded", module), fmt::format("modprobe {}", module));
    return false;
  }
  findings.ok("device", fmt::format("{}, with ib_uverbs and rdma_ucm loaded", fmt::join(devices, ", ")));
  return true;
}

// The devices whose nodes open. A container may list others too.
Names examine_nodes(Findings& findings) {
  Names open;
  std::vector<Error> closed;
  for (const std::string& node : names_in(kSysfsNodes)) {
    if (!node.starts_with("uverbs")) continue;
    if (const Status tried = try_node(node); tried) {
      open.insert(read_setting(fmt::format("{}/{}/ibdev", kSysfsNodes, node)));
    } else {
      closed.push_back(tried.error());
    }
  }
  const Status manager = try_node("rdma_cm");
  if (open.empty() || !manager) {
    const Error none{Errc::kNotFound, "no device has a uverbs node; modprobe ib_uverbs"};
    findings.failure("access", !manager ? manager.error() : closed.empty() ? none : closed.front());
    return {};
  }
  for (const Error& skipped : closed) findings.note("access", "skipped: " + skipped.message);
  findings.ok("access", fmt::format("rdma_cm and the nodes of {} open", fmt::join(open, ", ")));
  return open;
}

bool examine_providers(Names devices, Findings& findings) {
  const std::size_t all = devices.size();
  int count = 0;
  const std::unique_ptr<ibv_device*, Destroyer<ibv_free_device_list>> known(ibv_get_device_list(&count));
  for (ibv_device* device : std::span(known.get(), known ? count : 0)) devices.erase(ibv_get_device_name(device));
  const std::string lack = fmt::format("libibverbs has no provider for {}", fmt::join(devices, ", "));
  constexpr const char* kCure = "apt install ibverbs-providers (or dnf install libibverbs), and restart the daemon";
  if (devices.empty()) {
    findings.ok("provider", "libibverbs knows every device");
  } else if (devices.size() < all) {
    findings.warning("provider", lack, kCure);
  } else {
    findings.failure("provider", lack, kCure);
  }
  return devices.size() < all;
}

// Those that are fit for us. One that is not is a failure only if there is no other.
Names examine_devices(const FabricOptions& options, const std::vector<Port>& ports, Findings& findings) {
  Names fit;
  Findings unfit;
  for (const ContextHandle& context : list_contexts()) {
    const std::string name = ibv_get_device_name(context->device);
    const auto port = std::ranges::find(ports, name, &Port::device);
    const bool any_active =
        std::ranges::any_of(ports, [&](const Port& one) { return one.device == name && one.active; });
    if (!options.allows(name)) {
      unfit.failure("port", name + " is not in --rdma.devices", "add it: --rdma.devices " + name);
    } else if (port != ports.end() && port->awaits_subnet_manager && !any_active) {
      unfit.failure("port", port->name() + " has a link, but no subnet manager has given it an address",
                    "on one machine of the fabric: systemctl start opensm");
    } else if (port != ports.end() && !any_active) {
      unfit.failure("port", port->name() + " is down, and must be active",
                    fmt::format("ip link set {} up, and check the cable",
                                port->interfaces.empty() ? "IFACE" : port->interfaces.front()));
    } else if (const auto device = Device::open(context.get(), options); !device) {
      unfit.failure("verbs", device.error().message,
                    "use a card with reliable connections on InfiniBand or RoCE, or give --rdma=off");
    } else {
      const DeviceLimits& limits = (*device)->limits();
      findings.ok(
          "verbs",
          fmt::format("{} has reliable connections; each READ takes one segment, and up to {} are posted to it at once",
                      name, limits.reads_as_initiator));
      fit.insert(name);
    }
  }
  for (const telemetry::Finding& finding : unfit.all()) {
    if (fit.empty()) {
      findings.failure(finding.check, finding.found, finding.cure);
    } else {
      findings.note(finding.check, "ignored: " + finding.found);
    }
  }
  if (fit.empty() && unfit.all().empty()) findings.failure("verbs", "librdmacm opens no device", "restart the daemon");
  return fit;
}

void describe_port(const Port& port, Findings& findings) {
  const std::string directory = fmt::format("{}/{}", kSysfsDevices, port.device);
  const std::string node = read_setting(directory + "/device/numa_node");
  findings.ok("port", fmt::format("{} is active: {}, MTU {}, {}", port.name(), port.link_type, port.mtu,
                                  read_setting(fmt::format("{}/ports/{}/rate", directory, port.number))));
  if (!read_setting(directory + "/parent").empty()) {
    findings.note("port", port.device + " is SoftRoCE, which is for tests and slower than TCP");
  }
  if (parse_digits(node) && exists("/sys/devices/system/node/node1")) {
    findings.note(
        "ceiling",
        fmt::format(
            "{} is on NUMA node {}; for the most speed run the daemon there, with CPUAffinity= or numactl -N {}",
            port.device, node, node));
  }
}

bool examine_addresses(const std::vector<Port>& ports, Findings& findings) {
  bool any = false;
  for (const Port& port : ports) {
    for (const Port::Address& address : port.addresses) {
      const std::string found = fmt::format("{} is on {} ({})", address.ip, port.name(), address.interface);
      any = true;
      if (!port.is_roce() || address.has_roce_v2) {
        findings.ok("address", found + (port.is_roce() ? ", with a RoCE v2 GID" : ""));
      } else {
        findings.warning("address", found + ", but has no RoCE v2 GID",
                         fmt::format("cma_roce_mode -d {} -p {} -m 2", port.device, port.number));
      }
    }
  }
  if (any) return true;
  const Port& port = ports.front();
  const std::string add =
      fmt::format("ip address add ADDRESS/PREFIX dev {}", port.interfaces.empty() ? "IFACE" : port.interfaces.front());
  findings.failure(
      "address", port.name() + " has no routable IP address in this network namespace",
      fmt::format("{}{}; a container needs the host's network", port.is_roce() ? "" : "modprobe ib_ipoib; ", add));
  return false;
}

// Linux answers ARP for any of its addresses on any interface, which sends one port's packets to another.
void examine_shared_subnets(const std::vector<Port>& ports, Findings& findings) {
  std::map<std::string, Names> by_subnet;
  for (const Port& port : ports) {
    for (const Port::Address& address : port.addresses) {
      if (address.ip.find('.') != std::string::npos) by_subnet[address.subnet].insert(address.interface);
    }
  }
  const auto is_strict = [](const std::string& interface) {
    return parse_digits(read_setting(fmt::format("/proc/sys/net/ipv4/conf/{}/arp_ignore", interface))) > 0U;
  };
  for (const auto& [subnet, interfaces] : by_subnet) {
    if (interfaces.size() < 2 || is_strict("all") || std::ranges::all_of(interfaces, is_strict)) continue;
    findings.warning(
        "address",
        fmt::format("{} share a subnet, and arp_ignore is 0 where 1 is needed", fmt::join(interfaces, " and ")),
        "sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2, and give each a routing table: ip "
        "rule add from ADDRESS table N");
  }
}

const char* memlock_cure() {
  if (std::getenv("INVOCATION_ID") != nullptr) {
    return "systemctl edit UNIT, and set LimitMEMLOCK=infinity under [Service]; units ignore limits.conf";
  }
  if (exists("/.dockerenv") || exists("/run/.containerenv") || std::getenv("KUBERNETES_SERVICE_HOST") != nullptr) {
    return "run the container with --ulimit memlock=-1 or --cap-add IPC_LOCK";
  }
  return "ulimit -l unlimited before the daemon starts; for that, /etc/security/limits.conf needs: USER - memlock "
         "unlimited";
}

}  // namespace

bool examine_host(const FabricOptions& options, Findings& findings) {
  if (!examine_drivers(findings)) return false;
  const Names open = examine_nodes(findings);
  if (open.empty() || !examine_providers(open, findings)) return false;
  std::vector<Port> ports = list_ports();
  const Names fit = examine_devices(options, ports, findings);
  std::erase_if(ports, [&](const Port& port) { return !port.active || !fit.contains(port.device); });
  if (ports.empty()) return false;
  for (const Port& port : ports) describe_port(port, findings);
  examine_shared_subnets(ports, findings);
  return examine_addresses(ports, findings);
}

bool examine_memlock(std::uint64_t wanted, Findings& findings) {
  const auto limit = memlock_limit();
  const bool enough = !limit || pinnable_within(*limit) >= wanted;
  if (enough) {
    findings.ok("memlock", limit ? format_size(*limit) : "unlimited");
  } else {
    findings.failure("memlock",
                     fmt::format("the limit is {}, and {} is to be pinned beside the queues", format_size(*limit),
                                 format_size(wanted)),
                     memlock_cure());
  }
  return enough;
}

}  // namespace sw::rdma
