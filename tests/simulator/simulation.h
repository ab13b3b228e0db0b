// Four mounts of one fake cluster, in one process.
#pragma once

#include <optional>

#include "tests/sharing/workload.h"
#include "tests/simulator/fake_store.h"

namespace sw::sim {

// A part of the protocol that can be taken out, to show that the simulator notices.
enum class Safeguard { kNone, kDirectoryLocks, kLinkLocks, kTableLocks, kWalkChecks };
inline constexpr std::array kSafeguardNames = {"none", "directory-locks", "link-locks", "table-locks", "walk-checks"};

// What is left open here is up to the seed.
struct Scenario {
  std::vector<sharing::Kind> kinds;
  std::optional<FakeStore::Release> release;
  bool faults = true;
  Safeguard without = Safeguard::kNone;
  bool trace = false;  // prints the mounts' logs, and each call to the filer
};

// For a process that has one thread, and does nothing more afterwards. The same arguments give the same run.
Result<sharing::Report> simulate(const Scenario& scenario, std::uint64_t seed);

}  // namespace sw::sim
