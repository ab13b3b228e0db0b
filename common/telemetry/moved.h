// Lets whoever serves a read learn how its bytes came, from however deep in the call.
#pragma once

#include "common/telemetry/records.h"

namespace sw::telemetry {

// Collects what the calling thread moves until the scope ends. An outer scope hears nothing of that.
class MovedScope {
 public:
  MovedScope();
  MovedScope(const MovedScope&) = delete;
  MovedScope& operator=(const MovedScope&) = delete;
  ~MovedScope();

  const Moved& total() const { return total_; }

 private:
  Moved total_;
  Moved* const outer_;
};

// Outside any scope it does nothing.
void credit(const Moved& moved);

}  // namespace sw::telemetry
