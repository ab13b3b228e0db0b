// What SIGHUP does.
#pragma once

#include "daemon/configuration.h"

namespace sw {

// Reopens the log and applies what a running daemon can take of `reread`. `running` is what it was started with. A
// configuration that is wrong changes nothing; the outcome goes to the log.
void reload(const Configuration& running, const Result<Configuration>& reread);

}  // namespace sw
