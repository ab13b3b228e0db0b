#pragma once

#include <functional>
#include <string>
#include <thread>

#include "common/base/clock.h"

namespace sw {

// Calls `work` on a thread of its own, at once and then after every pause. Destruction interrupts it and waits.
class Periodic {
 public:
  Periodic(std::string name, Duration pause, std::function<void()> work);

 private:
  std::jthread thread_;
};

}  // namespace sw
