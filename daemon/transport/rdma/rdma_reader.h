// Reading needles by one-sided RDMA READ, from the exporters beside the volume servers or from the vendor's servers.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>

#include "common/base/buffer_pool.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/options.h"
#include "common/base/result.h"
#include "common/rdma/fabric_options.h"
#include "daemon/transport/direct_reader.h"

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

// These two open the devices, so call them only after any fork.

// How much of a pool memlock lets each device pin. Nothing if memlock is no limit, or there would be no RDMA anyway.
std::optional<std::uint64_t> pinnable_bytes(const RdmaReaderOptions& options);

// Fails, naming the cause and the cure, if no device is usable or memlock allows next to nothing. If the pool is more
// than is pinnable, reads into the rest are refused. `pool` and `clock` must outlive the reader.
Result<std::unique_ptr<DirectReader>> make_rdma_reader(const RdmaReaderOptions& options, BufferPool& pool,
                                                       const Clock& clock);

// For when that has failed: a reader that refuses every read until it succeeds in the background.
std::unique_ptr<DirectReader> await_rdma_device(const RdmaReaderOptions& options, BufferPool& pool, const Clock& clock);

}  // namespace sw
