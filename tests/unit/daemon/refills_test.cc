#include "daemon/vfs/refills.h"

#include <doctest/doctest.h>

namespace sw {
namespace {

constexpr ByteRange kPage{0, 4096};
constexpr ByteRange kWritten{10, 5};

struct Pages {
  static Instant after(int milliseconds) { return Instant(std::chrono::milliseconds(10'000 + milliseconds)); }

  void drop(int millisecond) {
    refills.begin_invalidation(after(millisecond));
    refills.end_invalidation(kPage, after(millisecond), after(millisecond + 1));
  }

  bool read_may_hide_a_write(int millisecond) {
    refills.note_read(kPage, after(millisecond));
    return !refills.overlap(kWritten, after(millisecond + 1)).range.empty();
  }

  Refills refills;
};

TEST_CASE_FIXTURE(Pages, "only a read that closely follows a drop can hide a write") {
  CHECK_FALSE(read_may_hide_a_write(0));
  drop(10);
  CHECK(read_may_hide_a_write(20));
  CHECK_FALSE(read_may_hide_a_write(1000));
}

TEST_CASE_FIXTURE(Pages, "so can one during a drop, however long that takes") {
  refills.begin_invalidation(after(0));
  refills.note_no_write_under_way();
  CHECK(read_may_hide_a_write(1000));
}

TEST_CASE_FIXTURE(Pages, "a write is safe from the drops and reads before the last write or truncate") {
  drop(0);
  REQUIRE(read_may_hide_a_write(10));
  refills.note_no_write_under_way();
  CHECK(refills.overlap(kWritten, after(20)).range.empty());
  CHECK_FALSE(read_may_hide_a_write(30));
}

TEST_CASE_FIXTURE(Pages, "a drop that is expected can come after that write") {
  refills.expect_invalidation(after(0));
  refills.note_no_write_under_way();
  CHECK(read_may_hide_a_write(10));
}

TEST_CASE_FIXTURE(Pages, "a write waits only briefly for a page that it may hold itself") {
  drop(0);
  REQUIRE(read_may_hide_a_write(10));
  CHECK(refills.overlap(kWritten, after(20)).timeout > Refills::kShortTimeout);
  refills.expect_invalidation(after(15));
  CHECK(refills.overlap(kWritten, after(20)).timeout == Refills::kShortTimeout);
}

}  // namespace
}  // namespace sw
