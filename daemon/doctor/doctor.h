// Checks all that a read depends on, from inside the process that would make it. It changes nothing in the cluster.
#pragma once

#include <sys/types.h>

#include "client/chunks/direct_reader.h"
#include "client/env/env.h"
#include "common/telemetry/finding.h"
#include "daemon/settings/settings.h"

namespace sw::doctor {

// The parts of a daemon that is serving.
struct RunningMount {
  DirectReader* reader = nullptr;  // null if RDMA is off
  BufferPool& pool;
  dev_t fuse_device = 0;  // 0 for the module
};

// Without a `running`, it sets up what a daemon would. Safe from any thread; it ends soon once that is interrupted.
telemetry::Findings examine(Env& env, const Settings& settings, const RunningMount* running);

}  // namespace sw::doctor
