#include "common/counters/trace.h"

#include <atomic>
#include <mutex>
#include <utility>

namespace sw::ops {
namespace {

std::atomic<bool> anyone_listens = false;
std::mutex mutex;  // also for the batches
std::vector<TraceListener::Batch*> batches;

}  // namespace

bool tracing() {
  return anyone_listens.load(std::memory_order_relaxed);
}

void trace(TraceEvent event) {
  event.ended = system_clock().wall_time();
  const std::lock_guard lock(mutex);
  for (TraceListener::Batch* batch : batches) {
    if (batch->events.size() < TraceListener::kMostWaiting) {
      batch->events.push_back(event);
    } else {
      ++batch->dropped;
    }
  }
}

TraceListener::TraceListener() {
  const std::lock_guard lock(mutex);
  batches.push_back(&waiting_);
  anyone_listens = true;
}

TraceListener::~TraceListener() {
  const std::lock_guard lock(mutex);
  std::erase(batches, &waiting_);
  anyone_listens = !batches.empty();
}

TraceListener::Batch TraceListener::take() {
  const std::lock_guard lock(mutex);
  return std::exchange(waiting_, {});
}

}  // namespace sw::ops
