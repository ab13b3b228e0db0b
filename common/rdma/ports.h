// This machine's RDMA ports, for diagnoses. No read depends on this, and each call looks anew.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace sw::rdma {

inline constexpr const char* kSysfsDevices = "/sys/class/infiniband";

struct Port {
  // An IP address of an interface that belongs to the port.
  struct Address {
    std::string ip;
    std::string interface;
    std::string subnet;        // the same for the addresses of one, and not for people
    bool has_roce_v2 = false;  // a GID of that type holds it
  };

  std::string device;
  int number = 0;
  bool active = false;
  bool awaits_subnet_manager = false;
  std::string link_type;  // "InfiniBand" or "RoCE"
  std::uint32_t mtu = 0;
  std::vector<std::string> interfaces;
  std::vector<Address> addresses;  // without those that are link-local

  std::string name() const { return device + "/" + std::to_string(number); }
  bool is_roce() const { return link_type == "RoCE"; }
  const Address* find(const std::string& ip) const;

  // What grows when packets are lost or sent again, by the driver's names.
  std::map<std::string, std::uint64_t> trouble_counters() const;
};

// Of the devices that open.
std::vector<Port> list_ports();
std::optional<Port> port_with(const std::string& ip);

// The first line of a file in sysfs or procfs; empty if there is none.
std::string read_setting(const std::string& path);

}  // namespace sw::rdma
