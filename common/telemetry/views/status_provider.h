#pragma once

#include <string>
#include <vector>

#include "common/base/grace.h"
#include "common/telemetry/finding.h"
#include "common/telemetry/session.h"
#include "common/telemetry/views/bus.h"
#include "common/telemetry/views/metrics.h"
#include "common/telemetry/views/options.h"

namespace sw::telemetry {

// What a kind of daemon supplies to its Console. Every call may come from any thread.
class StatusProvider {
 public:
  struct Description {
    std::string kind;  // "mount" or "exporter"
    std::string name;
    bool rdma_enabled = false;
    std::vector<Metric> metrics;
    std::vector<BusObject> bus_objects;
  };

  virtual ~StatusProvider() = default;

  virtual Description describe() const = 0;

  // Counters that only grow, of which the last minute is shown too. "read" and "write" are each an IoTotals.
  virtual Json totals() const = 0;

  // The rest of the status.
  virtual Json state() const = 0;

  virtual std::vector<SessionView> sessions() const { return Session::all(); }

  // How many leases or READs are in force, which is what a drain waits for.
  virtual std::size_t leases() const = 0;
  virtual Grace& grace() = 0;

  // Why a daemon that serves can't do its work just now; empty if it can.
  virtual std::string outage() const { return {}; }

  // Rereads the configuration. After a failure the earlier one stays. Calls don't overlap.
  virtual Result<Reloaded> reload() = 0;

  virtual Findings examine() = 0;

  // The path of a node, or of a name in it. Without a node, just the name.
  virtual std::string target_of(std::uint64_t /*node*/, const std::string& name) const { return name; }

  virtual void add_commands(Commands& commands) = 0;
};

}  // namespace sw::telemetry
