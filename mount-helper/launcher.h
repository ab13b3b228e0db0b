// Starts daemons: through systemd where that runs, and else under a supervisor that outlives the helper.
#pragma once

#include <functional>
#include <string>

#include "common/base/clock.h"
#include "common/base/options.h"
#include "daemon/host/units.h"

namespace sw::helper {

// Whether launch() starts a unit, or else a plain process.
bool systemd_serves_us();

// Returns once the daemon is ready, calling `meanwhile` now and then. After a failure, which gives the daemon's own
// reason if it had one, nothing of it is left.
Status launch(
    const host::Unit& unit, const OptionValues& options, int mount_point, Instant give_up,
    const std::function<void()>& meanwhile = [] {});

// A file, or the command that shows it.
std::string log_of(const host::Unit& unit);

}  // namespace sw::helper
