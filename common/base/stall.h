// Lets a caller learn that a wait deep in a call is making no progress, and end it. A wait that does not stall pays
// nothing.
#pragma once

#include "common/base/clock.h"
#include "common/base/result.h"

namespace sw {

class StallListener {
 public:
  virtual ~StallListener() = default;

  // Called again and again while one wait lasts. An error ends the wait, and becomes its result.
  virtual Status on_stall(Duration waited) = 0;
};

// Makes `listener` hear of the calling thread's stalls until the scope ends.
class StallScope {
 public:
  explicit StallScope(StallListener& listener);
  StallScope(const StallScope&) = delete;
  StallScope& operator=(const StallScope&) = delete;
  ~StallScope();

 private:
  StallListener* outer_;
};

// For wait loops. Outside any scope it succeeds.
Status report_stall(Duration waited);

}  // namespace sw
