#include "exporter/accounts.h"

#include "exporter/refusal.h"

namespace sw::exporter {

void Accounts::count(std::string_view client, VolumeId volume, bool volume_exists, const telemetry::IoSample& sample,
                     const Error* refusal) {
  all.count(sample);
  clients.of(client)->count(sample);
  if (volume_exists) volumes.of(volume)->count(sample);
  if (refusal != nullptr) count_refusal(refusal::name_of(refusal->code));
}

}  // namespace sw::exporter
