// Reading needles by one-sided RDMA READ, from the exporters beside the volume servers or from the vendor's servers.
#pragma once

#include <memory>
#include <optional>

#include "client/chunks/direct_reader.h"
#include "client/chunks/rdma/reader_options.h"
#include "client/env/env.h"
#include "common/base/buffer_pool.h"
#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/rdma/queue_pair.h"

namespace sw {

// These open the devices, so call them only after any fork.

// How much of a pool memlock lets each device pin. Nothing if memlock is no limit, or there would be no RDMA anyway.
std::optional<std::uint64_t> pinnable_bytes(const RdmaReaderOptions& options);

// Fails, naming the cause and the cure, if no device is usable or memlock allows next to nothing. If the pool is more
// than is pinnable, reads into the rest are refused. `pool` and `env` must outlive the reader.
Result<std::unique_ptr<DirectReader>> make_rdma_reader(const RdmaReaderOptions& options, BufferPool& pool, Env& env);

// The same on a connector that is already open, and that has registered `read_buffer`.
std::unique_ptr<DirectReader> make_rdma_reader(const RdmaReaderOptions& options,
                                               std::unique_ptr<rdma::Connector> connector, Bytes read_buffer, Env& env);

// For when the first has failed: a reader that refuses every read until it succeeds in the background.
std::unique_ptr<DirectReader> await_rdma_device(const RdmaReaderOptions& options, BufferPool& pool, Env& env);

}  // namespace sw
