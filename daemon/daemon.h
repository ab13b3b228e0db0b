// The whole life of sw-rdma-kd: it reads its options, joins its parts, and serves until it is told to end.
#pragma once

#include "daemon/rdma_start.h"

namespace sw {

// Supplies the reader that is tried before HTTP. Another transport is a DirectReader and such a function, named in
// program.cc.
using DirectStarter = decltype(&start_rdma);

// Returns the exit status. Call it once, before any thread has been started.
int run_daemon(int argc, const char* const* argv, DirectStarter start_direct);

}  // namespace sw
