#include "daemon/frontend/fuse/repeats.h"

#include <doctest/doctest.h>

namespace sw::fuse {
namespace {

constexpr NodeId kDirectory{2};
constexpr NodeId kOld{3};
constexpr NodeId kNew{4};

struct Thread {
  Repeats repeats;
  std::uint32_t pid = 77;
  Instant now{std::chrono::hours(1)};

  fuse_in_header next(std::uint32_t opcode, NodeId node) {
    now += std::chrono::milliseconds(1);
    return {.opcode = opcode, .nodeid = raw(node), .pid = pid};
  }
  Instant refuse(std::uint32_t opcode, NodeId node, Repeats::Revalidation revalidation = Repeats::Revalidation::kNo) {
    const fuse_in_header request = next(opcode, node);
    repeats.refuse(request, now, revalidation);
    return now;
  }
  Walk look_up(NodeId directory, NodeId found, std::string_view name = "name") {
    const fuse_in_header request = next(FUSE_LOOKUP, directory);
    const Walk walk = repeats.begin_lookup(request, name, now);
    repeats.end_lookup(request, found, now);
    return walk;
  }
  Repeats::Attempt ask(std::uint32_t opcode, NodeId node) {
    const fuse_in_header request = next(opcode, node);
    return repeats.take(request, {node}, now);
  }
};

TEST_CASE_FIXTURE(Thread, "a call is repeated once, and its fresh walk is not checked") {
  refuse(FUSE_OPEN, kOld);
  look_up(kDirectory, kNew);
  const auto repeat = ask(FUSE_OPEN, kNew);
  CHECK_FALSE(repeat.repeatable);
  CHECK(repeat.walk.ends == Repeats::Ends{});
  const auto later = ask(FUSE_OPEN, kNew);
  CHECK(later.repeatable);
  CHECK_FALSE(later.walk.restarted_at);
}

TEST_CASE_FIXTURE(Thread, "the next daemon knows a repeat that began before it") {
  const Instant refused_at = refuse(FUSE_OPEN, kOld);
  look_up(kDirectory, kNew);
  Repeats successor;
  successor.restore(repeats.save());
  const fuse_in_header request = next(FUSE_OPEN, kNew);
  const auto repeat = successor.take(request, {kNew}, now);
  CHECK_FALSE(repeat.repeatable);
  CHECK(repeat.walk.restarted_at == refused_at);
  CHECK(repeat.walk.ends == Repeats::Ends{});
}

TEST_CASE_FIXTURE(Thread, "a repeat that ends at a missing name does not spare the next call its check") {
  refuse(FUSE_OPEN, kOld);
  look_up(kDirectory, NodeId{});
  bool is_new_call = true;
  SUBCASE("by a cached name") {}
  SUBCASE("by a lookup") {
    look_up(kDirectory, kNew, "another");
  }
  SUBCASE("of that name, which may be back by the repeat's second look") {
    look_up(kDirectory, kNew);
    is_new_call = false;
  }
  const auto attempt = ask(FUSE_OPEN, kNew);
  CHECK(attempt.repeatable == is_new_call);
  CHECK(attempt.walk.ends == Repeats::Ends{kNew});
}

TEST_CASE_FIXTURE(Thread, "the call after a repeat that was refused too is no repeat, unless it walks from the root") {
  refuse(FUSE_SETATTR, kOld);
  look_up(kDirectory, kNew);
  REQUIRE(ask(FUSE_SETATTR, kNew).walk.restarted_at);
  refuse(FUSE_SETATTR, kNew);
  bool is_repeat = false;
  std::uint32_t opcode = FUSE_SETATTR;
  SUBCASE("by a cached name") {}
  SUBCASE("by a lookup") {
    look_up(kDirectory, kNew);
  }
  SUBCASE("by every lookup") {
    look_up(kRootNode, kDirectory);
    look_up(kDirectory, kNew);
    SUBCASE("to the same request") {
      is_repeat = true;
    }
    SUBCASE("to another") {
      opcode = FUSE_OPEN;
    }
  }
  CHECK(ask(opcode, kNew).walk.restarted_at.has_value() == is_repeat);
}

TEST_CASE_FIXTURE(Thread, "a repeat that ends in the kernel vouches for no other kind of call") {
  refuse(FUSE_LINK, kDirectory);
  look_up(kDirectory, kNew);
  const auto attempt = ask(FUSE_OPEN, kNew);
  CHECK(attempt.repeatable);
  CHECK_FALSE(attempt.walk.restarted_at);
}

TEST_CASE_FIXTURE(Thread, "a repeat that comes to the same node means it") {
  const Instant refused_at = refuse(FUSE_MKDIR, kDirectory);
  CHECK(look_up(kDirectory, {}).restarted_at == refused_at);
  CHECK(ask(FUSE_MKDIR, kDirectory).walk.restarted_at == refused_at);
}

TEST_CASE_FIXTURE(Thread, "what a repeated stat leaves behind vouches for no later move and no other node") {
  const Instant refused_at = refuse(FUSE_GETATTR, kOld);
  look_up(kDirectory, kNew);
  SUBCASE("the node that it found") {
    const Walk walk = ask(FUSE_OPEN, kNew).walk;
    CHECK(walk.ends[0] == kNew);
    CHECK(walk.restarted_at == refused_at);
  }
  SUBCASE("another") {
    const auto attempt = ask(FUSE_OPEN, NodeId{9});
    CHECK(attempt.repeatable);
    CHECK_FALSE(attempt.walk.restarted_at);
  }
}

TEST_CASE_FIXTURE(Thread, "a refused revalidation does not restart a walk") {
  refuse(FUSE_LOOKUP, kDirectory, Repeats::Revalidation::kPossible);
  CHECK_FALSE(look_up(kDirectory, kOld).restarted_at);
  CHECK_FALSE(ask(FUSE_OPEN, kOld).walk.restarted_at);
}

TEST_CASE_FIXTURE(Thread, "the truncation of a repeated open belongs to the repeat") {
  refuse(FUSE_OPEN, kOld);
  ask(FUSE_OPEN, kOld);
  CHECK(ask(FUSE_SETATTR, kOld).walk.restarted_at);
  CHECK_FALSE(ask(FUSE_SETATTR, kOld).walk.restarted_at);
}

TEST_CASE_FIXTURE(Thread, "a truncation after the file of a repeated open is closed is a new call") {
  refuse(FUSE_OPEN, kOld);
  ask(FUSE_OPEN, kOld);
  repeats.end_call(next(FUSE_FLUSH, kOld));
  const auto attempt = ask(FUSE_SETATTR, kOld);
  CHECK(attempt.repeatable);
  CHECK_FALSE(attempt.walk.restarted_at);
}

TEST_CASE_FIXTURE(Thread, "a caller that we can't see is never asked to repeat") {
  pid = 0;
  const auto attempt = ask(FUSE_OPEN, kOld);
  CHECK_FALSE(attempt.repeatable);
  CHECK(attempt.walk.ends == Repeats::Ends{});
}

}  // namespace
}  // namespace sw::fuse
