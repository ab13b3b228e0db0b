#include "client/chunks/volume_syncer.h"

#include "common/base/interrupt.h"
#include "common/base/retry.h"

namespace sw {
namespace {

constexpr Duration kSyncPoll = std::chrono::milliseconds(100);

// A call that takes longer has its server probed, to tell a slow disk from a server that is gone.
constexpr Duration kSlowSync = std::chrono::seconds(1);
constexpr Duration kSyncProbeTimeout = std::chrono::seconds(2);

// When the servers of a volume disagree, the outcome that ranks highest counts.
int rank_of(const Status& outcome) {
  if (outcome) return 3;
  if (outcome.failed_with(Errc::kNotFound)) return 0;
  return outcome.failed_with(Errc::kUnavailable) ? 2 : 1;
}

}  // namespace

bool VolumeSyncer::can_sync(const HostPort& server, std::optional<std::uint16_t> grpc_port) {
  return grpc_port && client_.is_usable({server.host, *grpc_port});
}

Status VolumeSyncer::sync(std::span<const FileId> needles) {
  std::map<VolumeId, Volume> volumes;
  for (const FileId& needle : needles) volumes.try_emplace(needle.volume, Volume{needle});
  return retry_unavailable(clock_, retry_time_, [&] { return sync_once(volumes); });
}

// Takes out the volumes that are done.
Status VolumeSyncer::sync_once(std::map<VolumeId, Volume>& volumes) {
  std::vector<Request> requests;
  for (auto& [id, volume] : volumes) {
    SW_ASSIGN(const Replicas replicas, volumes_.replicas(volume.needle));
    volume.outcome = {};
    for (std::size_t index = 0; index < replicas.size(); ++index) {
      const Replica& server = replicas[index];
      if (!server.grpc_port || !can_sync(server.address, server.grpc_port)) continue;
      volume.outcome = Error{Errc::kNotFound};
      const HostPort address{server.address.host, *server.grpc_port};
      requests.push_back(
          {&volume, server.address, http_.is_silent(server.address) ? nullptr : client_.start(address, id)});
    }
  }
  for (const Request& request : requests) {
    Status outcome = await(request);
    if (outcome.failed_with(Errc::kInterrupted)) return outcome;
    if (rank_of(outcome) >= rank_of(request.volume->outcome)) request.volume->outcome = std::move(outcome);
  }

  Status status;
  for (auto at = volumes.begin(); at != volumes.end();) {
    Volume& volume = at->second;
    // It has moved, or else been erasure-coded, which leaves nothing to sync.
    const bool missing = volume.outcome.failed_with(Errc::kNotFound);
    if (volume.outcome || (missing && std::exchange(volume.was_missing, true))) {
      at = volumes.erase(at);
      continue;
    }
    if (!missing && !volume.outcome.failed_with(Errc::kUnavailable)) return volume.outcome;
    status = Error{Errc::kUnavailable, volume.outcome.error().message};
    volumes_.invalidate((at++)->first);
  }
  return status;
}

Status VolumeSyncer::await(const Request& request) {
  for (Instant probe_at = clock_.now() + kSlowSync; request.call;) {
    if (auto outcome = request.call->wait_for(kSyncPoll)) return *std::move(outcome);
    if (current_interrupt().stop_requested()) return interrupted_error();
    if (http_.is_silent(request.server)) break;
    if (clock_.now() < probe_at) continue;
    static_cast<void>(http_.describe(request.server, request.volume->needle, kSyncProbeTimeout));
    probe_at = clock_.now() + kSlowSync;
  }
  return fail(Errc::kUnavailable, "the volume server {} does not answer", request.server);
}

}  // namespace sw
