#pragma once

#include <functional>

#include "common/base/mutex.h"
#include "tests/simulator/network.h"
#include "tests/simulator/scheduler.h"

namespace sw::sim {

// Each happens once in this many chances; 0 is never.
struct Faults {
  unsigned slow_message = 0;  // by up to 3 s, which is within what docs/protocol.md allows a change
  unsigned lost_message = 0;
  unsigned partition = 0;  // for up to 15 s, which is longer than a lease
  unsigned cut_rename = 0;
  unsigned stalled_events = 0;
  unsigned broken_stream = 0;
  unsigned lost_event = 0;
  unsigned repeated_event = 0;
  unsigned death = 0;
};

// Delays every message by a random time, so that they overtake each other. Between begin_faults() and end_faults() it
// does worse.
class FaultyNetwork final : public Network {
 public:
  // Both are called on the thread that meets the fault. The second must end the thread's process.
  struct Observer {
    std::function<void()> on_fault;
    std::function<void()> on_death;
  };

  explicit FaultyNetwork(Observer observer) : observer_(std::move(observer)) {}

  void begin_faults(const Faults& faults);

  // Returns when the last of them will be over.
  Instant end_faults();

  Status carry_request() override { return carry(); }
  Status carry_answer() override { return carry(); }
  Result<int> carry_event() override;
  std::size_t rename_limit() override;

 private:
  Status carry();
  bool strikes(unsigned Faults::* fault, Duration lasts = {});
  bool is_partitioned();

  const Observer observer_;

  Mutex mutex_;
  Faults faults_ SW_GUARDED_BY(mutex_);
  Instant partitioned_until_ SW_GUARDED_BY(mutex_);
  Instant over_at_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::sim
