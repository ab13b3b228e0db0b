#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <thread>
#include <utility>
#include <vector>

#include "client/meta/path.h"
#include "common/base/mutex.h"

namespace sw {

// Keeps this mount's own renames and removals from changing a path while another of its threads is using it. The filer
// moves a tree entry by entry: a question in the middle would find nothing, and an update would be lost. Safe from any
// thread.
//
// A thread that holds a lock may use further paths. To rule out deadlock, it then goes ahead of owners that are still
// waiting, and if it is an owner itself it gets kStale rather than wait.
class PathLocks {
  struct Claim;

 public:
  // Gives the paths to lock. It is called again after every wait, since the wait may have been for their rename.
  using Resolve = std::function<Result<std::vector<FilerPath>>()>;

  class Lock {
   public:
    Lock(Lock&& other) noexcept : locks_(std::exchange(other.locks_, nullptr)), claim_(other.claim_) {}
    ~Lock();

    const FilerPath& path(std::size_t index = 0) const { return claim_->paths.at(index); }

   private:
    friend class PathLocks;
    Lock(PathLocks* locks, std::list<Claim>::iterator claim) : locks_(locks), claim_(claim) {}

    PathLocks* locks_;
    std::list<Claim>::iterator claim_;
  };

  // The paths stay where they are.
  Result<Lock> lock_shared(const Resolve& resolve) { return acquire(resolve, false); }

  // Nobody else uses the paths or anything below them.
  Result<Lock> lock_exclusive(const Resolve& resolve) { return acquire(resolve, true); }

 private:
  struct Claim {
    std::vector<FilerPath> paths;
    bool owning = false;
    std::thread::id thread;
    bool granted = false;

    bool covers(const Claim& other) const;
  };

  Result<Lock> acquire(const Resolve& resolve, bool owning);

  Mutex mutex_;
  std::condition_variable_any released_;
  std::list<Claim> claims_ SW_GUARDED_BY(mutex_);
  std::uint64_t releases_ SW_GUARDED_BY(mutex_) = 0;
};

}  // namespace sw
