#pragma once

#include <map>
#include <span>

#include "client/chunks/sync_client.h"
#include "client/chunks/volume_directory.h"

namespace sw {

// Linux writes dirty pages back after 30 s. So what was uploaded this long ago is on disk.
inline constexpr Duration kWriteBackTime = std::chrono::minutes(10);

// Makes needles that have been uploaded survive a power loss of their servers. Safe from any thread.
class VolumeSyncer {
 public:
  // The references must outlive it.
  VolumeSyncer(SyncClient& client, VolumeDirectory& volumes, HttpNeedles& http, Duration retry_time, const Clock& clock)
      : client_(client), volumes_(volumes), http_(http), retry_time_(retry_time), clock_(clock) {}

  // If not, sync() passes that server over, and so each upload to it must be synced as it is made.
  bool can_sync(const HostPort& server, std::optional<std::uint16_t> grpc_port);

  // Has every server of these needles' volumes sync them, all at once. One that is down is passed over if another has
  // synced the volume, and otherwise waited for, up to the retry time.
  Status sync(std::span<const FileId> needles);

 private:
  struct Volume {
    FileId needle;
    bool was_missing = false;  // from all of its servers
    Status outcome;
  };
  struct Request {
    Volume* volume = nullptr;
    HostPort server;
    std::unique_ptr<SyncClient::Call> call;  // null for a server that is known to be silent
  };

  Status sync_once(std::map<VolumeId, Volume>& volumes);
  Status await(const Request& request);

  SyncClient& client_;
  VolumeDirectory& volumes_;
  HttpNeedles& http_;
  const Duration retry_time_;
  const Clock& clock_;
};

}  // namespace sw
