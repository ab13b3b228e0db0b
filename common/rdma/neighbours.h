#pragma once

#include <string>
#include <vector>

#include "common/base/host_port.h"
#include "common/rdma/fabric_options.h"

namespace sw::rdma {

// The routing table picks only one of several interfaces that are on a peer's subnet. In that case this gives a local
// address there for each port of an allowed device; otherwise nothing.
std::vector<std::string> sources_beside(const HostPort& peer, const FabricOptions& options);

}  // namespace sw::rdma
