// Records as each kind of sink wants them. No text in a record can end its field.
#pragma once

#include <string>

#include "common/telemetry/records.h"

namespace sw::telemetry {

// Which daemon a record is from.
struct Origin {
  std::string host;
  std::string daemon;  // a mount point, "module", or an exporter's volume server
};

enum class StatsdDialect { kPlain, kDatadog };

std::string as_json_line(const TransferRecord& transfer, const Origin& origin);
std::string as_statsd(const TransferRecord& transfer, StatsdDialect dialect);
std::string as_s3_event(const CommitRecord& commit, const Origin& origin);

}  // namespace sw::telemetry
