#include "daemon/vfs/locks/lock_waiters.h"

#include <doctest/doctest.h>

#include "tests/unit/timing.h"

namespace sw {
namespace {

TEST_CASE("stopping ends each wait for a lock once, and later ones at once") {
  std::atomic<int> attempts = 0;
  const auto refuse = [&](NodeId, const FileLock&) -> Status {
    ++attempts;
    return Error{Errc::kWouldBlock, "taken"};
  };
  LockWaiters waiters({refuse, [](NodeId) { return std::vector<FileLock>(); }}, system_clock());
  std::vector<Errc> endings;
  const auto wait_for = [&](NodeId node) {
    waiters.add(node, {.mode = LockMode::kExclusive}, {},
                [&](const Status& status) { endings.push_back(status.error().code); });
  };
  wait_for(NodeId{2});
  wait_for(NodeId{3});
  REQUIRE(eventually([&] { return attempts >= 2; }));

  waiters.stop();
  CHECK(endings == std::vector(2, Errc::kNoLocks));
  wait_for(NodeId{2});
  waiters.stop();
  CHECK(endings == std::vector(3, Errc::kNoLocks));
}

}  // namespace
}  // namespace sw
