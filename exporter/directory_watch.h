#pragma once

#include <set>

#include "common/base/unique_fd.h"
#include "common/seaweed/file_id.h"
#include "exporter/read_only_file.h"

namespace sw::exporter {

// Hears from the kernel which volumes' files somebody has touched, so that the others need not be looked at. Safe from
// any thread.
class DirectoryWatch {
 public:
  struct News {
    std::set<VolumeId> written;
    std::set<VolumeId> disturbed;  // a file was made, renamed or removed, or the .dat closed, as by an unmount
    bool incomplete = false;       // some news was lost, so anything may have happened
  };

  DirectoryWatch();

  // Starts to watch the file's directory. False if the file could change without news of it: it has another name, or
  // its file system may be changed from elsewhere, or the kernel has no room for the watch.
  bool cover(const ReadOnlyFile& file) const;

  // All since the last call. Does not wait.
  News take_news() const;

 private:
  const UniqueFd inotify_;
};

}  // namespace sw::exporter
