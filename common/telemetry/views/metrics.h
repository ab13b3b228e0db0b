// Prometheus's view of a daemon's status.
#pragma once

#include <string>
#include <vector>

#include "common/telemetry/views/json.h"

namespace sw::telemetry {

struct Metric {
  // One that ends in _total is a counter. Nanoseconds become seconds.
  std::string name;

  // Where its values are in the status. A part in braces stands for every key there, and names the label that gets the
  // key. A path that leads to a whole IoTotals gives its latency histogram.
  std::string path;

  std::string help;
};

// The metrics of the IoTotals at `path`, but for the histogram. `what` is plural, such as "reads and writes".
std::vector<Metric> io_metrics(const std::string& prefix, const std::string& path, std::string_view what);

// In the text format, with `prefix` before each name.
std::string render_metrics(std::string_view prefix, const std::vector<Metric>& metrics, const Json& status);

}  // namespace sw::telemetry
