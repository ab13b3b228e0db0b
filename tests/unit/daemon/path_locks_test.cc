#include "daemon/vfs/path_locks.h"

#include <doctest/doctest.h>

#include <future>

#include "common/base/interrupt.h"

namespace sw {
namespace {

PathLocks::Resolve at(const char* path) {
  return [path] { return std::vector{*FilerPath::parse(path)}; };
}

// Whether another thread would get the lock at once.
bool free_for_others(PathLocks& locks, const char* path, bool owning) {
  return std::async(std::launch::async,
                    [&] {
                      std::stop_source impatient;
                      impatient.request_stop();
                      const InterruptScope scope(impatient.get_token());
                      return (owning ? locks.lock_exclusive(at(path)) : locks.lock_shared(at(path))).ok();
                    })
      .get();
}

TEST_CASE("a rename keeps others out of its tree, and of nothing else") {
  PathLocks locks;
  const auto renaming = locks.lock_exclusive(at("/a/b"));
  CHECK_FALSE(free_for_others(locks, "/a/b/c", false));
  CHECK_FALSE(free_for_others(locks, "/a", true));
  CHECK(free_for_others(locks, "/a", false));
  CHECK(free_for_others(locks, "/a/bc", true));
  CHECK(locks.lock_shared(at("/a/b/c")));
}

TEST_CASE("a path that is in use stays where it is") {
  PathLocks locks;
  {
    const auto committing = locks.lock_shared(at("/a/b"));
    CHECK(free_for_others(locks, "/a/b", false));
    CHECK_FALSE(free_for_others(locks, "/a", true));
  }
  CHECK(free_for_others(locks, "/a", true));
}

TEST_CASE("holding one path is no way into another that is being renamed") {
  PathLocks locks;
  const auto renaming = locks.lock_exclusive(at("/a"));
  CHECK_FALSE(std::async(std::launch::async, [&] {
                const auto linking = locks.lock_shared(at("/b/new"));
                std::stop_source impatient;
                impatient.request_stop();
                const InterruptScope scope(impatient.get_token());
                return locks.lock_shared(at("/a/old")).ok();
              }).get());
}

}  // namespace
}  // namespace sw
