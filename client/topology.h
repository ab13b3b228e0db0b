#pragma once

#include <set>

#include "client/options.h"

namespace sw {

// The HTTP addresses that the masters list, as this client would reach them, and those that --rdma.exporter names. A
// master that does not answer within seconds is passed over.
std::set<HostPort> list_volume_servers(const ClientOptions& options, const Filer& filer, HttpClient& http);

// Fails, naming the cure, only if the cluster as it is now can't store with the replication or disk type of `options`.
Status check_placement(const ClientOptions& options, const Filer& filer, HttpClient& http);

// How many shards of erasure-coded volumes the masters know of; 0 if none answers.
std::uint64_t count_erasure_shards(const Filer& filer, HttpClient& http);

}  // namespace sw
