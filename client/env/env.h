#pragma once

#include "common/base/clock.h"
#include "common/base/grace.h"
#include "common/security/grpc_keyring.h"
#include "common/telemetry/client_stats.h"

namespace sw {

// What all parts of one client share, in place of globals. It must outlive them. Safe from any thread.
struct Env {
  explicit Env(const Clock& time = system_clock()) : clock(time) {}

  // What keeps RDMA from every server just now, with the cure; empty for nothing.
  std::string rdma_obstacle() const {
    return grace.holds() ? "grace period; `sw-rdma-ctl resume` ends it" : stats.rdma_obstacle();
  }

  const Clock& clock;
  GrpcKeyring keyring;
  telemetry::ClientStats stats;
  Grace grace;  // while it holds, no read tries RDMA
};

}  // namespace sw
