// The doctor's checks of this machine, as this very process finds it.
#pragma once

#include "common/rdma/fabric_options.h"
#include "common/telemetry/finding.h"

namespace sw::rdma {

// Drivers, devices, ports and addresses. False if RDMA can't work at all.
bool examine_host(const FabricOptions& options, telemetry::Findings& findings);

// Whether the limit lets this process pin `wanted` bytes.
bool examine_memlock(std::uint64_t wanted, telemetry::Findings& findings);

}  // namespace sw::rdma
