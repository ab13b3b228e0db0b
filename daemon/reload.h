// What SIGHUP does.
#pragma once

#include "daemon/settings/configuration.h"

namespace sw {

// Applies what a running daemon can take of `reread`. `running` is what it was started with. A configuration that is
// wrong changes nothing.
Result<telemetry::Reloaded> reload(const Configuration& running, const Result<Configuration>& reread);

}  // namespace sw
