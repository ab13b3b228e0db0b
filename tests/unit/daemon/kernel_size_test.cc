#include "daemon/vfs/kernel_size.h"

#include <doctest/doctest.h>

namespace sw {
namespace {

struct Shrunk {
  static Instant at(int millisecond) { return Instant(std::chrono::milliseconds(millisecond)); }
  Shrunk() { size.set(16); }

  void invalidate(int millisecond) {
    size.begin_invalidation(at(millisecond));
    size.end_invalidation(at(millisecond));
  }

  KernelSize size;
};

TEST_CASE_FIXTURE(Shrunk,
                  "after a smaller size has crossed an invalidation, only a read that crosses none may be short") {
  SUBCASE("it came while the request was served") {
    invalidate(2);
    size.report(3, at(1));
  }
  SUBCASE("it came just after the reply") {
    size.report(3, at(1));
    invalidate(2);
  }
  size.note_request();
  CHECK_FALSE(size.admit_short_read(at(3)));
  invalidate(4);
  CHECK_FALSE(size.admit_short_read(at(5)));
  CHECK(size.admit_short_read(at(6)));
  CHECK(size.state() == KernelSize::State::kKnown);
}

TEST_CASE_FIXTURE(Shrunk, "a read long after the invalidation corrects the kernel's size by itself") {
  size.report(3, at(1));
  invalidate(2);
  CHECK(size.admit_short_read(at(1000)));
}

TEST_CASE_FIXTURE(Shrunk, "a size that has got through is not put in doubt again") {
  size.report(3, at(1));
  int now = 2;
  SUBCASE("after another request") {
    size.note_request();
  }
  SUBCASE("after a second") {
    now = 1002;
  }
  SUBCASE("after the kernel's own truncate") {
    size.set(3);
  }
  invalidate(now);
  CHECK(size.admit_short_read(at(now + 1)));
}

}  // namespace
}  // namespace sw
