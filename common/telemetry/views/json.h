// The form that counters and commands take for every view of them. Keys that end in _ns are nanoseconds.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "common/telemetry/finding.h"
#include "common/telemetry/io_counters.h"

namespace sw::telemetry {

using Json = nlohmann::json;

// One line of ASCII, with its newline. Bytes that are not UTF-8 become U+FFFD.
std::string to_line(const Json& value);

// RFC 3339, in UTC, to the millisecond.
std::string format_time(WallTime time);

// The time of day, in nanoseconds since 1970.
std::uint64_t timestamp();

// Counters that only grow, less an earlier state of them. What that lacks counts as 0.
Json growth(const Json& now, const Json& before);

void to_json(Json& out, const IoTotals& totals);
void to_json(Json& out, const Findings& findings);

}  // namespace sw::telemetry
