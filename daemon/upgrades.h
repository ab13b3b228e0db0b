#pragma once

#include <condition_variable>
#include <mutex>

#include "common/base/result.h"

namespace sw {

// Lets any thread ask for a handover, which the main thread makes, and hear how the next daemon's trial went.
class Upgrades {
 public:
  // kInterrupted if the calling thread is, first.
  Status request();

  void tried(Status outcome);

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::uint64_t trials_ = 0;
  Status last_;
};

}  // namespace sw
