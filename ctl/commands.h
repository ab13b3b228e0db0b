// Each prints its own output, and says whether all was well. An error is still to be printed.
#pragma once

#include "ctl/arguments.h"

namespace sw::ctl {

using Command = Result<bool>(const Arguments& given);

Command status, doctor, top, explain, warm, optimize, sync_mounts, trace, sessions, log_level, reload, upgrade, grace,
    drain, resume;

}  // namespace sw::ctl
