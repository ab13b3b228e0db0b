#pragma once

#include "common/telemetry/finding.h"
#include "exporter/options.h"

namespace sw::exporter {

// Whether the volume server answers, and its files can be read. Returns how many volumes there are. An error names the
// cause and the cure, and is for the operator.
Result<std::size_t> check_volumes(const Options& options, VolumeServer& server);

// Checks all that a grant depends on, and READs the test needle from each of the exporter's own addresses.
telemetry::Findings examine(const Options& options, const Security& security, Exporter& exporter, VolumeServer& server);

}  // namespace sw::exporter
