#include "daemon/vfs/kernel_size.h"

#include <doctest/doctest.h>

namespace sw {
namespace {

constexpr HandleId kReader{1};
constexpr ByteRange kFirstPage{0, 4096};

// From 16 bytes to 3, which the kernel may not have taken.
struct Shrunk {
  static Instant at(int millisecond) { return Instant(std::chrono::milliseconds(10'000 + millisecond)); }

  Shrunk() {
    size.set(16);
    size.report(3, at(0));
  }

  bool invalidate(int millisecond) {
    if (!size.begin_invalidation(at(millisecond))) return false;
    size.end_invalidation(at(millisecond));
    return true;
  }

  bool read(int millisecond, std::uint64_t end = 3, ByteRange wanted = kFirstPage) {
    return size.admit({kReader, opened_at, at(millisecond), wanted, end}, at(millisecond));
  }

  KernelSize size;
  Instant opened_at = at(-5000);
};

TEST_CASE_FIXTURE(Shrunk,
                  "a smaller size is settled only by a report that is far from any invalidation, or a truncate") {
  REQUIRE(invalidate(1));
  size.report(3, at(1000));
  CHECK(size.largest_possible(at(1000)) == 16);
  SUBCASE("a report") {
    size.report(3, at(2000));
  }
  SUBCASE("a truncate") {
    size.set(3);
  }
  CHECK(size.largest_possible(at(5000)) == 3);
}

TEST_CASE_FIXTURE(Shrunk,
                  "a short read that may have crossed an invalidation is refused, and its repeat crosses none") {
  REQUIRE(invalidate(1));
  SUBCASE("at once") {}
  SUBCASE("after a report, whose request may be older than it seems") {
    size.report(3, at(2));
  }
  CHECK_FALSE(read(3));
  CHECK_FALSE(invalidate(4));
  CHECK(read(5));
  CHECK_FALSE(invalidate(6));
  CHECK(size.largest_possible(at(6)) == 16);
  CHECK(invalidate(1000));
  CHECK(size.largest_possible(at(1000)) == 3);
}

TEST_CASE_FIXTURE(Shrunk, "only a read of the refused pages passes for the repeat") {
  REQUIRE(invalidate(1));
  CHECK_FALSE(read(2, 3, {4096, 4096}));
  CHECK_FALSE(read(3));
}

TEST_CASE_FIXTURE(Shrunk, "a read beyond the end never crosses one of the end") {
  SUBCASE("that came first") {
    CHECK(read(1000));
    CHECK_FALSE(read(1001, 3, {4096, 4096}));
    CHECK_FALSE(read(1002, 3, {4096, 4096}));
  }
  SUBCASE("that comes next") {
    CHECK(read(1000, 3, {4096, 4096}));
    CHECK_FALSE(read(1001));
    CHECK(size.replies_may_cross(at(1002)));
    CHECK_FALSE(size.replies_may_cross(at(1251)));
    CHECK(read(1251));
  }
}

TEST_CASE_FIXTURE(Shrunk, "a reader that follows this host's appends does not prolong the pause") {
  for (int step = 0; step < 3; ++step) {
    size.extend_to(3 + step);
    CHECK(read(1000 + 100 * step, 3 + step));
  }
  CHECK(invalidate(1251));
}

TEST_CASE_FIXTURE(Shrunk, "a refusal that is not repeated settles nothing") {
  REQUIRE(invalidate(1));
  CHECK_FALSE(read(2));
  CHECK(invalidate(1000));
  CHECK(size.largest_possible(at(1000)) == 16);
  CHECK_FALSE(read(1001));
}

TEST_CASE_FIXTURE(Shrunk, "a short read that can have crossed nothing is admitted") {
  REQUIRE(invalidate(1));
  SUBCASE("long after") {
    CHECK(read(1000));
  }
  SUBCASE("through a handle that was opened since") {
    opened_at = at(2);
    CHECK(read(3));
  }
  SUBCASE("of a page that has been written since") {
    size.note_write_to_last_page(at(2));
    CHECK(read(3));
  }
}

TEST_CASE_FIXTURE(Shrunk, "an invalidation that is under way can cross the reads of a new handle") {
  REQUIRE(size.begin_invalidation(at(1)));
  opened_at = at(2);
  CHECK(size.being_invalidated());
  CHECK_FALSE(read(3));
}

TEST_CASE_FIXTURE(Shrunk, "the report of a larger size can cross a short read too") {
  SUBCASE("the latest") {}
  SUBCASE("the one before") {
    size.report(2, at(1));
  }
  CHECK_FALSE(read(2, 2));
}

TEST_CASE_FIXTURE(Shrunk, "the pause ends when its reader is closed") {
  CHECK(read(1));
  size.note_close(HandleId{2});
  CHECK(size.state(at(2)) == KernelSize::State::kPaused);
  size.note_close(kReader);
  CHECK(size.state(at(2)) == KernelSize::State::kOrdinary);
  CHECK(size.largest_possible(at(2)) == 3);
}

TEST_CASE_FIXTURE(Shrunk, "growth during the pause is kept") {
  CHECK(read(1));
  size.report(9, at(2));
  CHECK(size.largest_possible(at(1000)) == 9);
}

TEST_CASE_FIXTURE(Shrunk, "a larger size counts once it has been reported far from any invalidation") {
  REQUIRE(invalidate(1));
  size.report(9, at(2));
  CHECK(size.smallest_possible() == 3);
  size.report(9, at(1000));
  REQUIRE(invalidate(2000));
  CHECK(size.smallest_possible() == 9);
}

TEST_CASE_FIXTURE(Shrunk, "a repeated open gets its size through, although the file goes on growing") {
  REQUIRE(invalidate(1));
  size.expect_repeated_open(9, at(2));
  CHECK_FALSE(invalidate(3));
  CHECK(size.settled_size(12, at(4)) == 9);
  size.report(9, at(4));
  size.note_repeated_open();
  CHECK(invalidate(5));
  CHECK(size.smallest_possible() == 9);
  CHECK(size.largest_possible(at(6)) == 9);
  CHECK_FALSE(size.settled_size(12, at(6)));
}

TEST_CASE_FIXTURE(Shrunk, "an open that is repeated without a lookup settles nothing") {
  size.expect_repeated_open(3, at(1));
  size.note_repeated_open();
  CHECK(size.largest_possible(at(2)) == 16);
}

TEST_CASE_FIXTURE(Shrunk, "a size is settled only until the file shrinks, or the pause runs out") {
  size.expect_repeated_open(9, at(1));
  SUBCASE("it shrinks") {
    CHECK_FALSE(size.settled_size(8, at(2)));
    CHECK_FALSE(size.settled_size(12, at(3)));
  }
  SUBCASE("the open never comes") {
    CHECK_FALSE(size.settled_size(12, at(1000)));
  }
}

}  // namespace
}  // namespace sw
