#pragma once

#include <string>
#include <utility>

#include "daemon/filer/filer.h"

namespace sw {

// Named mutexes that hold across all mounts of a cluster, for the time of a few calls to the filer. Each is a lease,
// so one whose holder has died comes free by itself. Safe from any thread.
class ClusterMutexes {
 public:
  static constexpr std::chrono::seconds kLease{10};

  class Guard {
   public:
    Guard() = default;
    Guard(Guard&& other) noexcept
        : filer_(std::exchange(other.filer_, nullptr)),
          name_(std::move(other.name_)),
          token_(std::move(other.token_)) {}
    ~Guard();

   private:
    friend class ClusterMutexes;
    Filer* filer_ = nullptr;
    std::string name_;
    std::string token_;
  };

  // If not `enabled`, lock() does nothing.
  ClusterMutexes(Filer& filer, bool enabled, Duration retry_time, const Clock& clock);

  // Waits for the holder, and for a filer that is away. kInterrupted, or kUnavailable after the retry time.
  Result<Guard> lock(std::string_view name);

  // The same, for rewriting an entry and for taking a free name. Every mount must spell these alike.
  Result<Guard> lock_entry(std::uint64_t inode) { return lock(fmt::format("inode:{}", inode)); }
  Result<Guard> lock_name(const FilerPath& path) { return lock("name:" + path.str()); }

 private:
  Filer& filer_;
  const bool enabled_;
  const Duration retry_time_;
  const Clock& clock_;
};

}  // namespace sw
