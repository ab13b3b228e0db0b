#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/mutex.h"
#include "common/base/result.h"
#include "exporter/directory_watch.h"
#include "exporter/volume.h"
#include "exporter/volume_server.h"

namespace sw::exporter {

// The volumes that are open: each is opened when first asked for, and retired as soon as its files or the volume
// server say that it has changed. Safe from any thread.
class VolumeSet {
 public:
  // Beyond this many, or what the descriptor limit allows, the one that has gone longest without use is retired.
  static constexpr std::size_t kMaxOpen = 4096;

  // Called, with no lock held, after a volume has left the set.
  using OnRetired = std::function<void(Opening)>;

  // A volume may hold keys for `watch_for` after a use. Every check covers the volumes that the kernel has news of,
  // those that may hold keys and could change without news, and a few of the others in turn. The references must
  // outlive the set.
  VolumeSet(VolumeDirectories directories, VolumeServer& server, const Clock& clock, Duration watch_for,
            OnRetired on_retired);

  // The volume, with its index read to the end. An error is a refusal.
  Result<std::shared_ptr<Volume>> acquire(VolumeId id);

  // For the operator, who also gets their errors. A volume that is withdrawn is retired, and refused until it is
  // offered again. The last two open it.
  enum class State { kIdle, kOpen, kWithdrawn };
  State state_of(VolumeId id) const;
  void withdraw(VolumeId id);
  Status offer(VolumeId id);
  Status reopen(VolumeId id);

  // Null once that opening has been retired.
  std::shared_ptr<Volume> find_open(VolumeId id, Opening opening) const;

  // Counts as a use of the volume, if it is open.
  void keep_watching(VolumeId id);

  // Call each of these regularly. They are apart because the second waits for the volume server, unless interrupted.
  void check_files();
  void check_mounts();

 private:
  enum Check : std::uint8_t { kFiles, kMount, kChecks };

  struct Entry {
    std::shared_ptr<Volume> volume;
    Instant used;
    bool covered = false;                          // by the DirectoryWatch
    std::array<std::uint8_t, kChecks> owed{1, 1};  // it may have changed while it was being opened
  };

  // The last volumes that a check took in turn.
  struct CheckCursors {
    VolumeId in_use{};
    VolumeId idle{};
  };

  std::shared_ptr<Volume> reuse(VolumeId id);
  Result<std::shared_ptr<Volume>> open(VolumeId id);
  Status open_for_operator(VolumeId id);
  std::shared_ptr<Volume> admit(std::shared_ptr<Volume> volume);
  Status confirm_mounted(const Volume& volume);
  void retire(const Volume& volume, std::string_view why);
  void retire(VolumeId id, std::string_view why);
  void revoke(const Volume& volume, std::string_view why);
  std::vector<std::shared_ptr<Volume>> due_for(Check check);
  void take_news() SW_REQUIRES(mutex_);
  void check_again(VolumeId id, Check check);
  Error refuse(VolumeId id, const Error& cause);

  const VolumeDirectories directories_;
  VolumeServer& server_;
  const Clock& clock_;
  const Duration watch_for_;
  const OnRetired on_retired_;
  const std::size_t max_open_;
  const DirectoryWatch watch_;

  mutable Mutex mutex_;
  std::map<VolumeId, Entry> open_ SW_GUARDED_BY(mutex_);
  std::set<VolumeId> withdrawn_ SW_GUARDED_BY(mutex_);
  std::array<CheckCursors, kChecks> cursors_ SW_GUARDED_BY(mutex_){};
  bool server_in_doubt_ SW_GUARDED_BY(mutex_) = false;
  Instant quiet_until_ SW_GUARDED_BY(mutex_) = Instant::min();
};

}  // namespace sw::exporter
