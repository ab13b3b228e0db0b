// What a user can tell the RDMA reader. Nothing here opens a device.
#pragma once

#include <chrono>
#include <map>

#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/options.h"
#include "common/rdma/fabric_options.h"

namespace sw {

struct RdmaReaderOptions {
  rdma::FabricOptions fabric;
  Duration connect_timeout = std::chrono::seconds(1);
  Duration read_timeout = std::chrono::seconds(2);
  std::size_t queue_pairs = 4;

  // From a volume server's HTTP address to its exporter's control plane, where that is not at the default port.
  std::map<HostPort, HostPort> exporters;

  Result<HostPort> exporter_of(const HostPort& server) const;
};

// Adds every --rdma.* option.
void add_rdma_reader_options(OptionTable& table, RdmaReaderOptions& options);

}  // namespace sw
