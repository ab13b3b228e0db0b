#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace sw {

struct LockRequest {
  std::string_view name;
  std::chrono::seconds lease{};
  std::string_view token;  // to renew a lock; empty to take one
  std::string_view owner;  // what others are told when they are refused; empty for this client's name
};

struct LockAnswer {
  std::string token;   // empty if the lock is held by another. Each renewal gives a new one.
  std::string holder;  // the other's LockRequest::owner

  bool granted() const { return !token.empty(); }
};

// The filers' lock manager. It keeps its locks in memory, so a restart loses them. Each call makes one attempt, and
// heeds an interrupt only if the filer is slow to answer, since a lock whose token is lost must run out.
class LockService {
 public:
  virtual ~LockService() = default;

  // A renewal succeeds only if the lock has been held without a break, and is otherwise kStale.
  virtual Result<LockAnswer> try_lock(const LockRequest& request) = 0;
  virtual Status unlock(std::string_view name, std::string_view token) = 0;

  // Rises at each sign that a filer may have restarted.
  virtual std::uint64_t outages() const = 0;
};

}  // namespace sw
