#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "client/chunks/http_needles.h"
#include "client/chunks/volume_directory.h"
#include "client/chunks/volume_syncer.h"
#include "client/env/env.h"
#include "common/base/mutex.h"

namespace sw {

// The file that an upload is for. The filer chooses its collection, replication and so on by the path.
struct UploadTarget {
  FilerPath path;
  std::chrono::seconds ttl{};

  auto operator<=>(const UploadTarget&) const = default;
};

// What S3 builds a file's ETag from. Clients take that for an MD5 only if the file is one chunk, so a chunk that is
// sure to have another before it is spared that digest, which costs as much as sending it.
enum class ChunkTag { kMd5OfBytes, kAnyUnique };

// Turns bytes into a needle that is known to be stored. Safe from any thread.
class Uploader {
 public:
  // Without a `syncer`, only `style` makes uploads durable.
  Uploader(VolumeLocator& filer, VolumeDirectory& volumes, HttpNeedles& http, WriteStyle style, Duration retry_time,
           Env& env, VolumeSyncer* syncer = nullptr);

  // Tries new assignments for up to the retry time, which covers a cluster that is starting or growing. The chunk
  // starts at offset 0 and its stamp serves only to tell it, in caches, from an earlier use of its file id.
  Result<Chunk> store(const UploadTarget& target, std::span<const Bytes> pieces, ChunkTag tag = ChunkTag::kMd5OfBytes);

  FilerCapabilities filer_capabilities() const { return filer_.capabilities(); }

  // See VolumeLocator::places_manifests_alike.
  bool filer_places_manifests_alike(const UploadTarget& target) {
    return filer_.places_manifests_alike(target.path, target.ttl);
  }

  telemetry::ClientStats& stats() { return env_.stats; }

  // Has these chunks' servers write them to disk; see VolumeSyncer.
  Status sync(std::span<const Chunk> chunks);

  // The same for all that it has stored since the last such call.
  Status sync_all();

 private:
  struct Batch {
    std::vector<Assignment> spare;
    Instant expires;
    int next_count = 1;
  };

  struct Holders {
    Instant located_at;
    Instant expires;
    std::map<HostPort, Instant> seen_at;  // also those that it has left lately
  };

  Result<Chunk> store_once(const UploadTarget& target, std::span<const Bytes> pieces, bool fail_fast);
  bool any_server_down() const;
  bool is_blocklisted(VolumeId volume);
  Result<Assignment> next_assignment(const UploadTarget& target, std::uint64_t size);
  Result<std::vector<Assignment>> assign_around_silence(const AssignRequest& wanted);
  OtherHolders other_holders(const Assignment& assignment);

  VolumeLocator& filer_;
  VolumeDirectory& volumes_;
  HttpNeedles& http_;
  const WriteStyle style_;
  const Duration retry_time_;
  Env& env_;
  VolumeSyncer* const syncer_;

  // From an upload that has waited for room in vain, until one succeeds. Others then try once, and don't wait.
  std::atomic<bool> known_full_ = false;
  std::atomic<Instant> search_failed_at_{Instant::min()};
  std::atomic<Instant> complaint_ends_at_{Instant::min()};

  std::timed_mutex sync_all_mutex_;  // so that no call returns while another is syncing its needles

  Mutex mutex_;
  std::map<VolumeId, std::pair<FileId, Instant>> last_unsynced_ SW_GUARDED_BY(mutex_);
  std::map<UploadTarget, Batch> batches_ SW_GUARDED_BY(mutex_);  // for one file, or for all in a directory
  std::map<VolumeId, Holders> holders_ SW_GUARDED_BY(mutex_);
  std::map<VolumeId, Instant> blocklisted_until_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw
