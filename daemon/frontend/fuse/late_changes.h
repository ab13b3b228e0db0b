#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>

#include "common/base/bytes.h"
#include "common/base/mutex.h"
#include "daemon/vfs/vfs.h"

namespace sw::fuse {

// A change that has been sent to the filer can't be called back, yet its caller must be free to go. The kernel then
// drops the locks that kept other requests away from the same files and directories, so this does that until the change
// has ended. The kernel never gets the answer, so it is then told to drop what it has cached. Safe from any thread.
class LateChanges {
 public:
  using Nodes = std::array<std::uint64_t, 2>;  // 0 is none

  // What a request means for this. It is worked out for each one, so it is cheap.
  struct Reach {
    Nodes nodes{};
    bool changes = false;
    bool can_end_late = false;  // not so a write or a lock, which would then come as a surprise
    bool changes_bytes = false;
  };
  static Reach reach_of(Bytes request);

  // Late changes are numbered as they begin.
  enum class Number : std::uint64_t {};
  Number latest() const { return latest_; }

  explicit LateChanges(Vfs& vfs) : vfs_(vfs) {}

  Number begin(const Reach& reach);
  void end(Number number, const Reach& reach);

  // Waits until no late change up to `latest` touches these nodes. False if the thread is interrupted first. A request
  // can become late while it waits, so it must take `latest` before that can happen.
  bool await(const Reach& reach, Number latest);

 private:
  Vfs& vfs_;
  std::atomic<Number> latest_ = Number{};
  std::atomic<bool> any_ = false;
  Mutex mutex_;
  std::condition_variable_any ended_;
  std::map<Number, Nodes> held_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::fuse
