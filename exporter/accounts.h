#pragma once

#include <array>
#include <string>
#include <string_view>

#include "common/seaweed/file_id.h"
#include "common/telemetry/io_counters.h"

namespace sw::exporter {

// What has been granted, to whom and from which volume. A READ passes the exporter by, so these are no counts of bytes
// on the wire. Safe from any thread.
class Accounts {
 public:
  // Beyond this many clients, or volumes, the rest are counted together: as "others", and as volume 0.
  static constexpr std::size_t kMaxKeys = 4096;

  // `refusal` is null for a grant. `volume_exists` keeps a client from making counters up.
  void count(std::string_view client, VolumeId volume, bool volume_exists, const telemetry::IoSample& sample,
             const Error* refusal);
  void count_refusal(std::string_view reason) { refusals.of(reason)->add(); }

  telemetry::IoCounters all;
  telemetry::Keyed<std::string, telemetry::IoCounters> clients{kMaxKeys, "others"};
  telemetry::Keyed<VolumeId, telemetry::IoCounters> volumes{kMaxKeys, VolumeId{}};
  telemetry::Keyed<std::string, telemetry::Counter> refusals{kMaxKeys, "others"};
};

}  // namespace sw::exporter
