#pragma once

#include <condition_variable>

#include "common/base/mutex.h"
#include "common/base/result.h"

namespace sw {

// Lets any thread ask for a handover, which the main thread makes, and hear how the next daemon's trial went.
class Upgrades {
 public:
  // kInterrupted if the calling thread is, first.
  Status request();

  void tried(Status outcome);

 private:
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::uint64_t trials_ SW_GUARDED_BY(mutex_) = 0;
  Status last_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw
