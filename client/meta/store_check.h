#pragma once

#include <mutex>

#include "client/meta/filer.h"

namespace sw {

// Filers that each have a store of their own share one lock manager, but copy entries to each other with a delay, so
// a lock does not make the last holder's changes visible to the next. Mounts therefore change entries through one
// store at a time: the first to do so claims the cluster for its store, in a lock whose owner names that store.
// Safe from any thread.
class StoreCheck {
 public:
  StoreCheck(Filer& filer, const Clock& clock) : filer_(filer), clock_(clock) {}

  // kNoLocks while another store has the claim. It asks the filer only now and then.
  Status check(Duration retry_time);

 private:
  Status claim(const std::string& store);

  Filer& filer_;
  const Clock& clock_;

  std::timed_mutex mutex_;  // held across calls to the filer
  std::string marked_store_;
  std::string token_;
  Instant good_until_;
  bool logged_ = false;
};

}  // namespace sw
