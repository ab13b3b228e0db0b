// What systemd does for a daemon, where there is no systemd: it keeps the descriptors that the daemon sends with
// sd_notify, and if the daemon ends while they hold a mount, starts the next with them.
#pragma once

#include <filesystem>
#include <string_view>

#include "common/base/result.h"
#include "daemon/host/units.h"

namespace sw::helper {

// mount.seaweedvfs is run as `mount.seaweedvfs --supervise PROGRAM UNIT`.
inline constexpr std::string_view kSuperviseFlag = "--supervise";

// Returns once no daemon is needed any more. SIGTERM, SIGINT, SIGHUP and SIGUSR2 are passed on to the daemon.
Status supervise(const std::filesystem::path& program, const host::Unit& unit);

}  // namespace sw::helper
