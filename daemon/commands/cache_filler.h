#pragma once

#include "client/chunks/disk_cache/disk_cache.h"
#include "client/client.h"
#include "daemon/commands/file_walk.h"

namespace sw {

// What `sw-rdma-ctl warm` asks once it has read a tree: how much of it the disk cache holds. With `fill`, what is
// missing is fetched first, until as much has been met as the cache can hold.
Result<telemetry::Json> survey_disk_cache(DiskCache& cache, Client& client, const FilerPath& path, bool fill,
                                          const telemetry::Progress& progress);

}  // namespace sw
