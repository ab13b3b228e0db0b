#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/mutex.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"
#include "exporter/needle.h"
#include "exporter/needle_index.h"
#include "exporter/read_only_file.h"

namespace sw::exporter {

// The volume server's directories, as this process sees them.
struct VolumeDirectories {
  std::vector<std::string> data;
  std::string index;  // empty if each .idx lies beside its .dat
};

// Tells one opening of a volume from every other in this process, as before and after a vacuum.
enum class Opening : std::uint64_t {};

// One volume's files, for as long as they change only by appending. Safe from any thread.
class Volume {
 public:
  // Leaves the index unread until the first refresh. An error is for the operator, and may name paths; kNotFound
  // means only that the volume is still empty.
  static Result<std::shared_ptr<Volume>> open(const VolumeDirectories& directories, VolumeId id,
                                              const std::string& collection);

  // `stem` is the path of the .dat without its extension.
  Volume(VolumeId id, std::string stem, ReadOnlyFile dat, ReadOnlyFile idx, Superblock superblock, IndexWidth width);

  VolumeId id() const { return id_; }
  Opening opening() const { return opening_; }
  std::uint16_t revision() const { return superblock_.revision; }
  const ReadOnlyFile& dat() const { return dat_; }
  const ReadOnlyFile& idx() const { return idx_; }

  // Reads the index to its end. Fails, and goes on failing, once the files have been replaced, removed, cut or tiered
  // out: the message says which.
  Status refresh();

  // As refresh, but says kWouldBlock rather than wait for another thread, which may be reading the index.
  Status refresh_unless_busy();

  // These two answer as of the last refresh. Errors are refusals.
  Result<Needle> find(const FileId& id, WallTime now) const;
  bool still_holds(const Needle& needle) const;

  // As of the last refresh, how much of the .dat a failed write can no longer make the volume server cut off.
  std::uint64_t indexed_end() const;

 private:
  Status refresh_locked() SW_REQUIRES(mutex_);
  Status follow_files() SW_REQUIRES(mutex_);
  Status follow_info() SW_REQUIRES(mutex_);
  std::optional<NeedleLocation> locate(NeedleId id) const;

  const VolumeId id_;
  const Opening opening_;
  const std::string stem_;
  const ReadOnlyFile dat_;
  const ReadOnlyFile idx_;
  const Superblock superblock_;

  mutable Mutex mutex_;
  Status health_ SW_GUARDED_BY(mutex_);
  NeedleIndex index_ SW_GUARDED_BY(mutex_);
  std::uint64_t dat_size_ SW_GUARDED_BY(mutex_) = 0;
  std::pair<std::int64_t, std::int64_t> vif_stamp_ SW_GUARDED_BY(mutex_);  // size and change time when it was last read
};

}  // namespace sw::exporter
