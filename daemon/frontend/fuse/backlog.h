#pragma once

#include <atomic>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/mutex.h"

namespace sw::fuse {

// The requests that a daemon leaves unanswered for its successor: those for locks, which can wait for ever or for other
// requests, and the interrupts that may be meant for them. Safe from any thread.
class Backlog {
 public:
  using Pass = std::shared_lock<std::shared_mutex>;

  // To be held while the request is served. Nothing if it has been added instead.
  std::optional<Pass> admit(Bytes request);

  // Returns once all that were admitted have been served.
  void start_collecting();

  bool collecting() const { return collecting_; }
  void add(Bytes request);
  std::vector<std::string> take();

 private:
  std::atomic<bool> collecting_ = false;
  std::shared_mutex serving_;
  Mutex mutex_;
  std::vector<std::string> requests_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::fuse
