#include "tests/simulator/faulty_network.h"

namespace sw::sim {
namespace {

using namespace std::chrono_literals;

Duration latency() {
  return 30us + random_up_to(one_in(64) ? Duration(10ms) : 200us);
}

Error lost_message() {
  return {Errc::kUnavailable, "the message was lost"};
}

}  // namespace

void FaultyNetwork::begin_faults(const Faults& faults) {
  const MutexLock lock(mutex_);
  faults_ = faults;
}

Instant FaultyNetwork::end_faults() {
  const MutexLock lock(mutex_);
  faults_ = {};
  return over_at_;
}

bool FaultyNetwork::strikes(unsigned Faults::* fault, Duration lasts) {
  MutexLock lock(mutex_);
  if (!one_in(faults_.*fault)) return false;
  over_at_ = std::max(over_at_, system_clock().now() + lasts);
  if (fault == &Faults::partition) partitioned_until_ = over_at_;
  lock.unlock();
  observer_.on_fault();
  return true;
}

bool FaultyNetwork::is_partitioned() {
  const MutexLock lock(mutex_);
  return system_clock().now() < partitioned_until_;
}

Status FaultyNetwork::carry() {
  if (strikes(&Faults::death)) observer_.on_death();
  stop_if_killed();
  const Duration slowness = random_up_to(3s);
  delay(strikes(&Faults::slow_message, slowness) ? slowness : latency());
  if (is_partitioned() || strikes(&Faults::lost_message) || strikes(&Faults::partition, random_up_to(15s))) {
    return lost_message();
  }
  return {};
}

Result<int> FaultyNetwork::carry_event() {
  stop_if_killed();
  const Duration stall = random_up_to(10s);
  delay(strikes(&Faults::stalled_events, stall) ? stall : random_up_to(one_in(16) ? Duration(5ms) : 100us));
  if (is_partitioned() || strikes(&Faults::broken_stream)) return lost_message();
  return strikes(&Faults::lost_event) ? 0 : strikes(&Faults::repeated_event) ? 2 : 1;
}

std::size_t FaultyNetwork::rename_limit() {
  return strikes(&Faults::cut_rename) ? random_below(4) : SIZE_MAX;
}

}  // namespace sw::sim
