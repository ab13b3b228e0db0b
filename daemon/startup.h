// First contact with the cluster. Each call ends within seconds, and its error names the cause and the cure.
#pragma once

#include <memory>

#include "daemon/filer/filer.h"
#include "daemon/settings.h"
#include "daemon/transport/transport.h"

namespace sw {

struct ReachedFiler {
  FilerAddress address;
  std::unique_ptr<Filer> client;
};

// Tries each filer once, in order. kUnavailable if one of them may yet come up.
Result<ReachedFiler> reach_filer(const Settings& settings, HttpClient& http, const Clock& clock);

// Fails only under --rdma=require. Otherwise a lack of RDMA is logged, and becomes the reason for every fallback.
Status start_rdma(const Settings& settings, Filer& filer, HttpClient& http, BufferPool& pool, const Clock& clock,
                  Transport::Direct& direct);

}  // namespace sw
