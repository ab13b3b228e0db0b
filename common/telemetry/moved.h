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

  const telemetry::Moved& total() const { return total_; }

 private:
  telemetry::Moved total_;
  telemetry::Moved* const outer_;
};

// Outside any scope it does nothing.
void credit(const telemetry::Moved& moved);

}  // namespace sw::telemetry
