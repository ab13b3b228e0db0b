// Runs the daemon's own threads one at a time, in an order that a seed decides, on a clock that jumps to the next thing
// that is due. The linker sends their locks, waits, clocks and random numbers here (see CMakeLists.txt), so the code
// under test has no hook for it.
#pragma once

#include <cstdint>

#include "common/base/clock.h"

namespace sw::sim {

// Makes the calling thread, which must be the only one, the first of a simulation that lasts as long as the process.
// A thread that takes a mutex is put off for a moment once in `preempt_every` times; 0 is never.
void start_simulation(std::uint64_t seed, unsigned preempt_every);

// From the seed.
std::uint64_t random_below(std::uint64_t limit);
Duration random_up_to(Duration longest);

inline bool one_in(std::uint64_t times) {
  return times != 0 && random_below(times) == 0;
}

// This one is not interrupted, and goes on even if the thread's process is killed meanwhile.
void delay(Duration duration);

// A thread belongs to the process of the one that started it.
enum class Process : std::uint32_t {};
Process begin_process();  // for the calling thread

// Its threads stop for good when they next wait, or call stop_if_killed().
void kill(Process process);
void stop_if_killed();

// Differs between runs unless all of their threads took the same turns at the same times.
std::uint64_t schedule_digest();

}  // namespace sw::sim
