#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <string>
#include <thread>

#include "common/base/bytes.h"
#include "common/base/mutex.h"
#include "common/base/result.h"
#include "common/telemetry/counter.h"

namespace sw::telemetry {

// Delivers messages in order, on a thread of its own, so that nobody waits for the other end. Safe from any thread.
class Sink {
 public:
  // What comes while this much is waiting is dropped.
  static constexpr std::size_t kMaxWaitingBytes = 4 * kMiB;

  // Called on that thread, whose interrupt it must heed. kUnavailable is tried again.
  using Deliver = std::function<Status(const std::string&)>;

  // A message is dropped once its delivery has failed for `timeout`.
  Sink(std::string name, Duration timeout, Deliver deliver);

  void send(std::string message);

  // Waits until all is delivered, but not past `give_up`, and drops the rest.
  void close(Instant give_up);

  const std::string& name() const { return name_; }
  std::uint64_t sent() const { return sent_.value(); }
  std::uint64_t dropped() const { return dropped_.value(); }

 private:
  void work(const std::stop_token& stop);
  void drop(std::size_t count, std::string_view why) SW_REQUIRES(mutex_);

  const std::string name_;
  const Duration timeout_;
  const Deliver deliver_;
  Counter sent_;
  Counter dropped_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::string> waiting_ SW_GUARDED_BY(mutex_);  // the first may be on its way
  std::size_t waiting_bytes_ SW_GUARDED_BY(mutex_) = 0;
  Instant quiet_until_ SW_GUARDED_BY(mutex_);

  std::jthread thread_;  // last, so that it stops first
};

}  // namespace sw::telemetry
