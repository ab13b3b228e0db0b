// How the daemon comes by its RDMA reader.
#pragma once

#include "daemon/settings.h"
#include "daemon/transport/transport.h"

namespace sw {

// The size of the pool that reads land in.
std::uint64_t read_pool_bytes(const Settings& settings);

// Fails only under --rdma=require. Otherwise a lack of RDMA is logged, and becomes the reason for every fallback.
Status start_rdma(const Settings& settings, Filer& filer, HttpClient& http, BufferPool& pool, const Clock& clock,
                  Transport::Direct& direct);

}  // namespace sw
