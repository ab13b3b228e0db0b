// How the daemon comes by its RDMA reader.
#pragma once

#include "daemon/settings/settings.h"
#include "client/chunks/transport.h"

namespace sw {

// The size of the pool that reads land in: less than the settings say, with a warning, if RDMA could not pin it.
std::uint64_t read_pool_bytes(const Settings& settings);

// Fails only under --rdma=require. Otherwise a lack of RDMA is logged, and is the reason for every fallback until
// a device appears.
Status start_rdma(const Settings& settings, Filer& filer, HttpClient& http, BufferPool& pool, const Clock& clock,
                  Transport::Direct& direct);

}  // namespace sw
