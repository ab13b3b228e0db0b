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

  bool allows(std::string_view device) const;
};

// Adds --rdma.tos, --rdma.devices and --rdma.verbose.
void add_fabric_options(OptionTable& table, FabricOptions& options);

}  // namespace sw::rdma
