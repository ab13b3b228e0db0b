#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>

#include "common/base/clock.h"
#include "common/base/mutex.h"

namespace sw {

// Lets bulk transfers start in turn, so few at a time that their bytes stay in the processors' caches. One that lasts
// longer than `patience` is waiting for a disk or a distant server, and gives its lane up. Safe from any thread.
class Lanes {
 public:
  // Waits for a lane, and holds it.
  class Turn {
   public:
    explicit Turn(Lanes& lanes);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Lanes& lanes_;
    std::list<Instant>::iterator start_;
  };

  Lanes(std::size_t count, Duration patience) : count_(count), patience_(patience) {}

 private:
  const std::size_t count_;
  const Duration patience_;

  Mutex mutex_;
  std::condition_variable changed_;
  std::list<Instant> started_ SW_GUARDED_BY(mutex_);  // newest first
  std::uint64_t next_ticket_ SW_GUARDED_BY(mutex_) = 0;
  std::uint64_t called_ticket_ SW_GUARDED_BY(mutex_) = 0;
};

}  // namespace sw
