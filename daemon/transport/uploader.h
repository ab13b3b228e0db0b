#pragma once

#include <mutex>
#include <vector>

#include "daemon/transport/http_needles.h"
#include "daemon/transport/volume_directory.h"

namespace sw {

// The file that uploads are for. The filer chooses their collection, replication and so on by its path, so places
// that were assigned to one file are never used for another. Safe from any thread.
class UploadTarget {
 public:
  UploadTarget(FilerPath path, std::chrono::seconds ttl) : path_(std::move(path)), ttl_(ttl) {}

  const FilerPath& path() const { return path_; }

 private:
  friend class Uploader;

  const FilerPath path_;
  const std::chrono::seconds ttl_;

  std::timed_mutex assigning_ahead_;

  std::mutex mutex_;
  std::vector<Assignment> spare_;
  Instant spare_until_;
  int next_batch_ = 1;
};

// Turns bytes into a needle that is known to be stored. Safe from any thread.
class Uploader {
 public:
  Uploader(VolumeLocator& filer, VolumeDirectory& volumes, HttpNeedles& http, WriteStyle style, Duration retry_time,
           const Clock& clock);

  // Tries new places for up to the retry time, which covers a cluster that is starting or growing. The chunk starts at
  // offset 0 and has no stamp.
  Result<Chunk> store(UploadTarget& target, std::span<const Bytes> pieces);

  // Gets the target's first place, so that its first upload need not wait for that. A failure is left for the upload.
  void assign_ahead(UploadTarget& target);

 private:
  Result<Chunk> store_once(UploadTarget& target, std::span<const Bytes> pieces);
  Result<Assignment> next_place(UploadTarget& target, bool small);

  VolumeLocator& filer_;
  VolumeDirectory& volumes_;
  HttpNeedles& http_;
  const WriteStyle style_;
  const Duration retry_time_;
  const Clock& clock_;
};

}  // namespace sw
