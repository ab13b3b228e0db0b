// The whole life of sw-rdma-kd: it reads its options, joins its parts, and serves until it is told to end.
#pragma once

#include "client/client.h"

namespace sw {

// Returns the exit status. Call it once, before any thread has been started.
int run_daemon(int argc, const char* const* argv, DirectStarter start_direct);

}  // namespace sw
