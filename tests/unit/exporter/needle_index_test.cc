#include "exporter/needle_index.h"

#include <doctest/doctest.h>

#include <random>

#include "tests/unit/exporter/fixtures.h"

namespace sw::exporter::test {
namespace {

struct Log {
  explicit Log(IndexWidth record_width) : width(record_width) { write_file(path, ""); }

  Status follow() { return index.catch_up(*ReadOnlyFile::open(path), std::filesystem::file_size(path)); }
  void add(std::uint64_t id, std::uint64_t offset, std::uint32_t size) const {
    append_file(path, index_record(id, offset, size, width));
  }

  IndexWidth width;
  TemporaryDirectory directory;
  std::string path = directory / "1.idx";
  NeedleIndex index{width};
};

TEST_CASE("the index agrees with a map, however writes and deletes are batched") {
  constexpr std::uint64_t kIds = 20'000;
  for (const auto width : {IndexWidth::kStandard, IndexWidth::kLargeDisk}) {
    Log log(width);
    std::mt19937_64 random(42);
    std::map<std::uint64_t, std::optional<NeedleLocation>> model;
    std::uint64_t offset = width == IndexWidth::kLargeDisk ? 100 * kGiB : 0;
    for (const int batch : {1, 3, 30'000, 1, 5'000, 5'000, 200, 12'000, 2}) {
      std::string records;
      for (int i = 0; i < batch; ++i) {
        const std::uint64_t id = random() % kIds << 40;
        const NeedleLocation location{offset += 64, static_cast<std::uint32_t>(random() % 1000)};
        const auto kind = random() % 8;
        model[id] = kind < 2 ? std::nullopt : std::optional(location);
        records += index_record(id, kind == 0 ? 0 : offset, kind == 1 ? 0xffffffff : location.body_size, width);
      }
      append_file(log.path, records);
      REQUIRE(log.follow().ok());
      int wrong = 0;
      for (std::uint64_t id = 0; id < kIds; ++id)
        wrong += log.index.find(NeedleId{id << 40}) != model[id << 40] ? 1 : 0;
      CHECK(wrong == 0);
    }
  }
}

TEST_CASE("the index takes under 24 bytes a needle, beyond one read's worth too") {
  constexpr std::uint64_t kNeedles = 1'100'000;
  Log log(IndexWidth::kStandard);
  std::string records;
  for (std::uint64_t id = 1; id <= kNeedles; ++id) records += index_record(id, id * 64, 10, log.width);
  write_file(log.path, records);
  REQUIRE(log.follow().ok());
  CHECK(log.index.find(NeedleId{1}) == NeedleLocation{64, 10});
  CHECK(log.index.find(NeedleId{kNeedles}) == NeedleLocation{kNeedles * 64, 10});
  CHECK(log.index.memory_used() < 24 * kNeedles);
}

TEST_CASE("overwrites and deletes leave the index under 24 bytes a live needle") {
  constexpr std::uint64_t kNeedles = 10'000;
  Log log(IndexWidth::kStandard);
  std::uint64_t offset = 0;
  const auto write = [&](std::uint64_t first, std::uint64_t count, std::uint32_t size) {
    std::string records;
    for (std::uint64_t id = first; id < first + count; ++id) records += index_record(id, offset += 64, size, log.width);
    append_file(log.path, records);
    REQUIRE(log.follow().ok());
  };
  write(0, kNeedles, 10);
  write(0, kNeedles * 3 / 4, 20);
  CHECK(log.index.memory_used() < 24 * kNeedles);
  for (std::uint64_t deleted = 0; deleted < kNeedles * 9 / 10;) {
    write(deleted, 100, 0xffffffff);
    deleted += 100;
    CHECK(log.index.memory_used() < 24 * (kNeedles - deleted));
  }
  write(kNeedles * 9 / 10, kNeedles / 10, 0xffffffff);
  CHECK(log.index.memory_used() == 0);
}

TEST_CASE("half a record waits for its other half") {
  Log log(IndexWidth::kStandard);
  const std::string record = index_record(5, 8, 10, log.width);
  append_file(log.path, record.substr(0, 13));
  REQUIRE(log.follow().ok());
  CHECK_FALSE(log.index.find(NeedleId{5}));
  CHECK(log.index.indexed_end() == 0);
  append_file(log.path, record.substr(13));
  REQUIRE(log.follow().ok());
  CHECK(log.index.find(NeedleId{5}) == NeedleLocation{8, 10});
  CHECK(log.index.indexed_end() == 8 + 16 + 10);
}

TEST_CASE("anything but appending spoils the index") {
  Log log(IndexWidth::kStandard);
  log.add(1, 8, 10);
  log.add(2, 64, 10);
  REQUIRE(log.follow().ok());
  SUBCASE("cut") {
    std::filesystem::resize_file(log.path, 16);
  }
  SUBCASE("rewritten at the same length") {
    overwrite(log.path, 16, index_record(3, 64, 10, log.width));
  }
  SUBCASE("an offset used twice") {
    log.add(3, 64, 10);
  }
  SUBCASE("absurdly long") {
    std::filesystem::resize_file(log.path, (NeedleIndex::kMaxRecords + 1) * 16);
  }
  CHECK(log.follow().failed_with(Errc::kCorrupt));
}

}  // namespace
}  // namespace sw::exporter::test
