// Operations as they end, for whoever is listening. With nobody, it costs one load. Safe from any thread.
#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"

namespace sw::telemetry {

struct TraceEvent {
  std::string_view operation;  // a literal
  std::uint64_t node = 0;      // if not 0, the file or directory that `target` is in
  std::string target;
  std::string peer;
  std::uint64_t bytes = 0;
  Duration took{};
  std::string error;
  WallTime ended;  // filled in by trace()
};

bool tracing();
void trace(TraceEvent event);

// Collects the events from its creation on.
class TraceListener {
 public:
  // Beyond this many that have not been taken, events are dropped and counted.
  static constexpr std::size_t kMaxWaiting = 16384;

  struct Batch {
    std::vector<TraceEvent> events;
    std::uint64_t dropped = 0;
  };

  TraceListener();
  TraceListener(const TraceListener&) = delete;
  TraceListener& operator=(const TraceListener&) = delete;
  ~TraceListener();

  Batch take();

 private:
  Batch waiting_;
};

}  // namespace sw::telemetry
