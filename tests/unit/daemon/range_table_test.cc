#include "daemon/vfs/locks/range_table.h"

#include <doctest/doctest.h>

#include <array>
#include <map>
#include <random>

namespace sw {
namespace {

// The last byte stands for all the rest of the file.
constexpr std::uint64_t kBytes = 24;

using Holder = std::pair<LockFamily, LockOwner>;
using Model = std::map<Holder, std::array<LockMode, kBytes>>;

template <typename Visit>
void for_each_byte(const FileLock& lock, Visit visit) {
  for (std::uint64_t at = lock.range.offset; at < std::min(lock.range.end(), kBytes); ++at) visit(at);
}

FileLock any_lock(std::mt19937& random) {
  const std::uint64_t begin = random() % kBytes;
  const std::uint64_t end = begin + 1 + random() % 8;
  return {.family = static_cast<LockFamily>(random() % 2),
          .mode = static_cast<LockMode>(random() % 3),
          .range = ByteRange::between(begin, end >= kBytes ? kWholeFile.end() : end),
          .owner = LockOwner{random() % 3}};
}

bool blocked(const Model& model, const FileLock& wanted) {
  bool found = false;
  for (const auto& other : model) {
    if (other.first.first != wanted.family || other.first.second == wanted.owner) continue;
    for_each_byte(wanted, [&](std::uint64_t at) {
      const LockMode held = other.second.at(at);
      found |= wanted.mode == LockMode::kExclusive && held != LockMode::kNone;
      found |= wanted.mode == LockMode::kShared && held == LockMode::kExclusive;
    });
  }
  return found;
}

std::size_t count_runs(const Model& model) {
  std::size_t runs = 0;
  for (const auto& [holder, bytes] : model) {
    LockMode before = LockMode::kNone;
    for (const LockMode mode : bytes) runs += std::exchange(before, mode) != mode && mode != LockMode::kNone ? 1 : 0;
  }
  return runs;
}

void require_same(const RangeTable& table, const Model& model) {
  Model painted = model;
  for (auto& [holder, bytes] : painted) bytes = {};
  for (const FileLock& lock : table.locks()) {
    for_each_byte(lock, [&](std::uint64_t at) { painted[{lock.family, lock.owner}].at(at) = lock.mode; });
  }
  REQUIRE(painted == model);
  REQUIRE(table.locks().size() == count_runs(model));
}

TEST_CASE("the range table agrees with a mode for each byte and owner") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    RangeTable table;
    Model model;
    for (int step = 0; step < 100; ++step) {
      const FileLock wanted = any_lock(random);
      REQUIRE(table.obstacle_to(wanted).has_value() == blocked(model, wanted));
      if (blocked(model, wanted)) continue;

      bool stronger = false;
      bool weaker = false;
      for_each_byte(wanted, [&](std::uint64_t at) {
        const LockMode before = std::exchange(model[{wanted.family, wanted.owner}].at(at), wanted.mode);
        stronger |= wanted.mode > before;
        weaker |= wanted.mode < before;
      });
      REQUIRE(table.strengthens(wanted) == stronger);
      REQUIRE(table.weakens(wanted) == weaker);
      table.set(wanted);
      require_same(table, model);
    }
  }
}

TEST_CASE("locks that came through different handles can be removed apart") {
  RangeTable table;
  table.set({.mode = LockMode::kShared, .range = {0, 10}, .handle = HandleId{1}});
  table.set({.mode = LockMode::kShared, .range = {5, 10}, .handle = HandleId{2}});
  table.remove_if([](const FileLock& lock) { return lock.handle == HandleId{1}; });
  REQUIRE(table.locks().size() == 1);
  CHECK(table.locks()[0].range == ByteRange{5, 10});
}

}  // namespace
}  // namespace sw
