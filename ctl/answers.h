// Reading what a daemon has answered. It may be of another release, so no key is sure to be there or of its type.
#pragma once

#include <exception>
#include <string>

#include "common/base/result.h"
#include "common/telemetry/views/json.h"

namespace sw::ctl {

using telemetry::Json;

// The number, or the text, at a JSON pointer; 0 or empty if there is none.
double number_at(const Json& value, const std::string& pointer);
std::string text_at(const Json& value, const std::string& pointer);
const Json& part_at(const Json& value, const std::string& pointer);

// Of an IoTotals, in nanoseconds.
double latency_of(const Json& totals, double fraction);

// For what was thrown while an answer was read.
Error unintelligible(const std::exception& problem);

}  // namespace sw::ctl
