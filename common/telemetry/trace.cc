#include "common/telemetry/trace.h"

#include <atomic>
#include <utility>

#include "common/base/mutex.h"

namespace sw::telemetry {
namespace {

std::atomic<bool> anyone_listens = false;
Mutex batches_mutex;  // also for the batches
std::vector<TraceListener::Batch*> batches SW_GUARDED_BY(batches_mutex);

}  // namespace

bool tracing() {
  return anyone_listens.load(std::memory_order_relaxed);
}

void trace(TraceEvent event) {
  event.ended = system_clock().wall_time();
  const MutexLock lock(batches_mutex);
  for (TraceListener::Batch* batch : batches) {
    if (batch->events.size() < TraceListener::kMaxWaiting) {
      batch->events.push_back(event);
    } else {
      ++batch->dropped;
    }
  }
}

TraceListener::TraceListener() {
  const MutexLock lock(batches_mutex);
  batches.push_back(&waiting_);
  anyone_listens = true;
}

TraceListener::~TraceListener() {
  const MutexLock lock(batches_mutex);
  std::erase(batches, &waiting_);
  anyone_listens = !batches.empty();
}

TraceListener::Batch TraceListener::take() {
  const MutexLock lock(batches_mutex);
  return std::exchange(waiting_, {});
}

}  // namespace sw::telemetry
