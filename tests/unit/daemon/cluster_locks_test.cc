#include "client/meta/cluster_locks.h"

#include <doctest/doctest.h>

#include <array>
#include <future>
#include <vector>

#include "common/base/interrupt.h"
#include "tests/unit/timing.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
using Scope = ClusterLocks::Scope;

// The filer's rules for leases and tokens, on a clock that the test can move.
class FakeLockService final : public LockService {
 public:
  explicit FakeLockService(const Clock& clock) : clock_(clock) {}

  Result<LockAnswer> try_lock(const LockRequest& request) override {
    const std::lock_guard lock(mutex_);
    if (away_) return unanswered();
    Held& held = held_[std::string(request.name)];
    const bool free = clock_.now() >= held.until;
    if (!request.token.empty() && (free || held.token != request.token)) return Error{Errc::kStale, "lost"};
    if (request.token.empty() && !free) return LockAnswer{.holder = "another"};
    held = {std::to_string(++tokens_), clock_.now() + request.lease, held.grants + 1};
    return LockAnswer{.token = held.token};
  }

  Status unlock(std::string_view name, std::string_view token) override {
    const std::lock_guard lock(mutex_);
    if (away_) return unanswered();
    if (Held& held = held_[std::string(name)]; held.token == token) held.until = Instant::min();
    return {};
  }

  std::uint64_t outages() const override { return outages_; }

  bool is_held(const std::string& name) {
    const std::lock_guard lock(mutex_);
    return clock_.now() < held_[name].until;
  }

  int grants(const std::string& name) {
    const std::lock_guard lock(mutex_);
    return held_[name].grants;
  }

  void set_away(bool away) {
    const std::lock_guard lock(mutex_);
    away_ = away;
  }

  void restart() {
    const std::lock_guard lock(mutex_);
    held_.clear();
    ++outages_;
  }

 private:
  struct Held {
    std::string token;
    Instant until = Instant::min();
    int grants = 0;
  };

  Error unanswered() {
    ++outages_;
    return {Errc::kUnavailable, "away"};
  }

  const Clock& clock_;
  std::mutex mutex_;
  std::map<std::string, Held> held_;
  int tokens_ = 0;
  bool away_ = false;
  std::atomic<std::uint64_t> outages_ = 0;
};

struct TwoMounts {
  FakeClock clock;
  FakeLockService service{clock};
  ClusterLocks here{service, clock};
  ClusterLocks there{service, clock};
};

TEST_CASE("mounts that never pause exclude each other, and each gets its turns") {
  FakeLockService service(system_clock());
  std::array<std::optional<ClusterLocks>, 3> mounts;
  std::array<std::atomic<int>, 3> inside{};
  std::atomic<int> overlaps = 0;
  std::atomic<int> last = -1;
  std::array<std::atomic<int>, 3> turns{};
  std::vector<std::jthread> threads;
  for (int mount = 0; mount < 3; ++mount) {
    mounts.at(mount).emplace(service, system_clock());
    for (int thread = 0; thread < 3; ++thread) {
      threads.emplace_back([&, mount](const std::stop_token& stop) {
        const InterruptScope scope(stop);
        while (const auto guard = mounts.at(mount)->lock({.name = "a", .scope = Scope::kMount})) {
          ++inside.at(mount);
          if (last.exchange(mount) != mount) ++turns.at(mount);
          std::this_thread::sleep_for(200us);
          overlaps += inside.at((mount + 1) % 3) + inside.at((mount + 2) % 3);
          --inside.at(mount);
          if (stop.stop_requested()) break;
        }
      });
    }
  }
  CHECK(eventually([&] { return std::ranges::all_of(turns, [](const auto& count) { return count >= 4; }); }));
  threads.clear();
  CHECK(overlaps == 0);
}

TEST_CASE_FIXTURE(TwoMounts, "a run of changes takes a mount's lock once, and it is given up after the last") {
  for (int change = 0; change < 100; ++change) {
    const auto first = here.lock({.name = "a", .scope = Scope::kMount});
    const auto second = here.lock({.name = "a", .scope = Scope::kMount, .wait = false});
    REQUIRE((first && second));
    CHECK(second->check());
  }
  CHECK(service.grants("a") == 1);
  CHECK(there.lock({.name = "a", .scope = Scope::kMount, .wait = false}).failed_with(Errc::kWouldBlock));
  clock.advance(100ms);
  CHECK(eventually([&] { return !service.is_held("a"); }));
}

TEST_CASE_FIXTURE(TwoMounts, "a thread's lock excludes the same mount, and is not kept") {
  {
    const auto guard = here.lock({.name = "a"});
    REQUIRE(guard);
    CHECK(here.lock({.name = "a", .wait = false}).failed_with(Errc::kWouldBlock));
  }
  CHECK(there.lock({.name = "a"}));
}

TEST_CASE_FIXTURE(TwoMounts, "a check renews an old lease, and fails for one that another has taken") {
  const auto guard = here.lock({.name = "a"});
  REQUIRE(guard);
  for (int step = 0; step < 3; ++step) {
    clock.advance(ClusterLocks::kLease * 3 / 4);
    CHECK(guard->check());
    CHECK(there.lock({.name = "a", .wait = false}).failed_with(Errc::kWouldBlock));
  }
  clock.advance(ClusterLocks::kLease);
  const auto next = there.lock({.name = "a"});
  REQUIRE(next);
  CHECK(guard->check().failed_with(Errc::kStale));
  CHECK(next->check());
}

TEST_CASE_FIXTURE(TwoMounts, "a lock that a restart has lost fails its check at once, and can be taken anew") {
  const auto old = here.lock({.name = "a", .scope = Scope::kMount});
  REQUIRE(old);
  service.restart();
  CHECK(old->check().failed_with(Errc::kStale));
  const auto fresh = here.lock({.name = "a", .scope = Scope::kMount});
  REQUIRE(fresh);
  CHECK(fresh->check());
  CHECK(old->check().failed_with(Errc::kStale));
}

TEST_CASE("a lease is renewed while its holder is busy") {
  FakeLockService service(system_clock());
  ClusterLocks locks(service, system_clock());
  const auto guard = locks.lock({.name = "a", .lease = 1s});
  REQUIRE(guard);
  CHECK(eventually([&] { return service.grants("a") >= 2; }));
}

TEST_CASE_FIXTURE(TwoMounts, "after an unlock that got no answer, the mount need not wait for its own lease") {
  {
    const auto guard = here.lock({.name = "a"});
    REQUIRE(guard);
    service.set_away(true);
  }
  REQUIRE(eventually([&] { return service.outages() > 0; }));
  service.set_away(false);
  const auto again = here.lock({.name = "a"});
  REQUIRE(again);
  CHECK(again->check());
  CHECK(service.grants("a") == 2);
}

TEST_CASE_FIXTURE(TwoMounts, "an outage fails a lock, and an interrupt ends the wait for a holder") {
  service.set_away(true);
  CHECK(here.lock({.name = "a"}).failed_with(Errc::kUnavailable));
  service.set_away(false);

  const auto guard = here.lock({.name = "a", .scope = Scope::kMount});
  REQUIRE(guard);
  std::stop_source interrupt;
  auto waiter = std::async(std::launch::async, [&] {
    const InterruptScope scope(interrupt.get_token());
    return there.lock({.name = "a", .scope = Scope::kMount}).failed_with(Errc::kInterrupted);
  });
  CHECK(eventually([&] { return service.is_held("next:a"); }));
  interrupt.request_stop();
  CHECK(waiter.get());
  CHECK(eventually([&] { return !service.is_held("next:a"); }));
}

TEST_CASE("the end of a mount gives up the locks that it keeps") {
  const FakeClock clock;
  FakeLockService service(clock);
  {
    ClusterLocks locks(service, clock);
    CHECK(locks.lock({.name = "a", .scope = Scope::kMount}));
    CHECK(service.is_held("a"));
  }
  CHECK(!service.is_held("a"));
}

}  // namespace
}  // namespace sw
