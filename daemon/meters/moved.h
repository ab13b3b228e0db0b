// Lets whoever serves a read learn how its bytes came, from however deep in the call.
#pragma once

#include "common/counters/records.h"

namespace sw::meters {

// Collects what the calling thread moves until the scope ends. An outer scope hears nothing of that.
class MovedScope {
 public:
  MovedScope();
  MovedScope(const MovedScope&) = delete;
  MovedScope& operator=(const MovedScope&) = delete;
  ~MovedScope();

  const ops::Moved& total() const { return total_; }

 private:
  ops::Moved total_;
  ops::Moved* const outer_;
};

// Outside any scope it does nothing.
void credit(const ops::Moved& moved);

}  // namespace sw::meters
