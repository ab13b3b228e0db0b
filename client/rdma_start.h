// How a client comes by its RDMA reader.
#pragma once

#include "client/chunks/fetcher.h"
#include "client/options.h"

namespace sw {

// The size of the pool that reads land in: less than the options say, with a warning, if RDMA could not pin it.
std::uint64_t read_pool_bytes(const Env& env, const ClientOptions& options);

// Fails only under --rdma=require. Otherwise a lack of RDMA is logged, and is the reason for every fallback until
// a device appears.
Status start_rdma(Env& env, const ClientOptions& options, Filer& filer, HttpClient& http, BufferPool& pool,
                  Fetcher::Direct& direct);

// Supplies the reader that is tried before HTTP. Another transport is a DirectReader and such a function.
using DirectStarter = decltype(&start_rdma);

}  // namespace sw
