// The system bus's view of a daemon's commands.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/mutex.h"
#include "common/base/periodic.h"
#include "common/telemetry/views/commands.h"

namespace sw::telemetry {

// An argument of a command, or a key of its result.
struct BusValue {
  std::string name;
  std::string signature;            // b, u, t or s; or a struct of those; or an array of such structs
  std::vector<std::string> fields;  // of a struct: the keys of its members
};

// Its reply is `status` and `error`, and then the results, which are empty after a failure.
struct BusMethod {
  std::string name;
  std::string command;
  std::vector<BusValue> arguments;  // u or s
  std::vector<BusValue> results;
};

// At /org/seaweedfs/rdma/NAME, with the interface org.seaweedfs.rdma.NAME.
struct BusObject {
  std::string name;
  std::vector<BusMethod> methods;
};

// The results of a command that gives "timestamp_ns", and an IoTotals each for "read" and "write".
std::vector<BusValue> bus_statistics();

// Stays on the system bus whenever there is one. Besides `objects` it offers `admin`, with the log levels. Commands run
// one at a time, on a thread of its own.
class Bus {
 public:
  // `commands` must outlive it. The name is org.seaweedfs.rdma.KIND.INSTANCE, made fit for that.
  Bus(std::string_view kind, std::string_view instance, const Commands& commands, std::vector<BusObject> objects);

  // Empty while it is off the bus.
  std::string name() const;

 private:
  Status serve();

  const std::string wanted_name_;
  const Commands& commands_;
  const std::vector<BusObject> objects_;
  std::string last_failure_;  // for the thread

  mutable Mutex mutex_;
  std::string name_ SW_GUARDED_BY(mutex_);

  Periodic thread_;  // last, so that it stops first
};

}  // namespace sw::telemetry
