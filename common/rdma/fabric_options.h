#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/options.h"

namespace sw::rdma {

// What both ends of a connection can be told about the fabric.
struct FabricOptions {
  std::optional<std::uint8_t> tos;   // absent: the system's default
  std::vector<std::string> devices;  // empty: all
  bool verbose = false;              // log every event of a queue pair, and every failed READ
  bool trusted = false;              // it may carry in the clear what the cluster encrypts elsewhere

  bool allows(std::string_view device) const;

  // RDMA is never encrypted, so it carries what the cluster otherwise encrypts only on a fabric that is trusted.
  bool may_carry(bool is_otherwise_encrypted) const { return trusted || !is_otherwise_encrypted; }
};

// Why a cluster that encrypts its volume traffic gets no RDMA unless the fabric is trusted.
inline constexpr const char* kUntrustedFabric =
    "security.toml has HTTPS for volume data, and RDMA is not encrypted; if the fabric is trusted, add --rdma.trusted";

// Adds --rdma.tos, --rdma.devices, --rdma.trusted and --rdma.verbose.
void add_fabric_options(OptionTable& table, FabricOptions& options);

}  // namespace sw::rdma
