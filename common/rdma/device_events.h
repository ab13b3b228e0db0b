#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>

#include "common/base/log.h"

namespace sw::rdma {

struct EventReport {
  log::Level level{};
  std::string text;
};

// How a device's asynchronous event is logged, if it is. One that concerns a single queue pair, such as a peer's READ
// with a stale key, is routine and shows only if `verbose`. The loss of a port or a device is logged at `outage`.
std::optional<EventReport> report_of(ibv_event_type type, bool verbose, log::Level outage);

}  // namespace sw::rdma
