#pragma once

#include <array>
#include <string>
#include <string_view>

#include "common/counters/io_counters.h"
#include "common/seaweed/file_id.h"

namespace sw::exporter {

// What has been granted, to whom and from which volume. A READ passes the exporter by, so these are no counts of bytes
// on the wire. Safe from any thread.
class Accounts {
 public:
  // Beyond this many clients, or volumes, the rest are counted together: as "others", and as volume 0.
  static constexpr std::size_t kMostKeys = 4096;

  // `refusal` is null for a grant. `volume_exists` keeps a client from making counters up.
  void count(std::string_view client, VolumeId volume, bool volume_exists, const ops::IoSample& sample,
             const Error* refusal);
  void count_refusal(std::string_view reason) { refusals.of(reason)->add(); }

  ops::IoCounters all;
  ops::Keyed<std::string, ops::IoCounters> clients{kMostKeys, "others"};
  ops::Keyed<VolumeId, ops::IoCounters> volumes{kMostKeys, VolumeId{}};
  ops::Keyed<std::string, ops::Counter> refusals{kMostKeys, "others"};
};

}  // namespace sw::exporter
