#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <set>

#include "common/base/bytes.h"

namespace sw::fuse {

// A change that has been sent to the filer can't be called back, yet its caller must be free to go. The kernel then
// drops the locks that kept other requests away from the same files and folders, so this does that until the change has
// ended. Safe from any thread.
class LateChanges {
 public:
  using Nodes = std::array<std::uint64_t, 2>;  // 0 is none

  // What a request means for this. It is worked out for each one, so it is cheap.
  struct Reach {
    Nodes nodes{};
    bool changes = false;
    bool can_end_late = false;  // not so a write or a lock, which would then come as a surprise
  };
  static Reach reach_of(Bytes request);

  void begin(const Reach& reach);
  void end(const Reach& reach);

  // Waits until no late change touches these nodes. False if the thread is interrupted first.
  bool await(const Reach& reach);

 private:
  std::atomic<bool> any_ = false;
  std::mutex mutex_;
  std::condition_variable_any ended_;
  std::multiset<std::uint64_t> held_;
};

}  // namespace sw::fuse
