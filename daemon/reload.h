// What SIGHUP does.
#pragma once

#include "client/env/env.h"
#include "daemon/settings/configuration.h"

namespace sw {

// Applies what a running daemon can take of `reread`. `running` is what it was started with. A configuration that is
// wrong changes nothing.
Result<telemetry::Reloaded> reload(Env& env, const Configuration& running, const Result<Configuration>& reread);

}  // namespace sw
