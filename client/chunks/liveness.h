#pragma once

#include <atomic>
#include <map>

#include "common/base/mutex.h"
#include "common/base/thread_pool.h"
#include "common/net/http_client.h"

namespace sw {

// Tells a server that is gone from one that is slow, by a request that needs no disk, and remembers the first kind
// until it answers again. No call waits for a server. Safe from any thread.
class Liveness {
 public:
  // `http` and `clock` must outlive it.
  Liveness(HttpClient& http, const Clock& clock);

  // Has the server probed, unless that is under way or has just been done.
  void suspect(const HostPort& server);

  bool is_silent(const HostPort& server);
  bool any_silent() const { return silent_count_.load(std::memory_order_relaxed) > 0; }

 private:
  enum class State { kInDoubt, kAnswered, kSilent };

  struct Record {
    State state = State::kInDoubt;
    Instant until;  // its answer holds; or, if it is silent, it is probed without any caller asking
  };

  Status probe(const HostPort& server, Duration limit);
  void examine(const HostPort& server);
  void await_return(const HostPort& server);

  HttpClient& http_;
  const Clock& clock_;

  Mutex mutex_;
  std::map<HostPort, Record> records_ SW_GUARDED_BY(mutex_);
  std::atomic<std::size_t> silent_count_ = 0;

  // Apart, so that many dead servers don't delay the verdict on one more. Last, so that they stop first.
  ThreadPool waiters_;
  ThreadPool examiners_;
};

}  // namespace sw
