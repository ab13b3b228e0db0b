#include <doctest/doctest.h>

#include "exporter/refusal.h"
#include "tests/unit/exporter/fixtures.h"

namespace sw::exporter::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("one check revokes a changed volume's keys and closes its files, and spares other volumes") {
  Rig rig;
  rig.volume.put(1, "first");
  rig.volume.put(2, "second");
  write_file(rig.data / "1.vif", R"({"files": []})");
  VolumeWriter(rig.more_data / "2").put(1, "bystander");
  rig.server.mounted[VolumeId{2}] = {};
  const auto bystander = *rig.prepare(ReadRequest{{VolumeId{2}, NeedleId{1}, kCookie}});
  const auto leased = *rig.prepare(1);
  REQUIRE(rig.fetch(2) == "second");
  rig.wait();
  REQUIRE(rig.fabric->regions() == 3);
  REQUIRE(rig.open_files() == 2);

  SUBCASE("the first rename of a vacuum") {
    fs::rename(VolumeWriter(rig.data / "new").dat, rig.volume.dat);
  }
  SUBCASE("the index replaced") {
    fs::rename(VolumeWriter(rig.data / "new").idx, rig.volume.idx);
  }
  SUBCASE("deleted") {
    fs::remove(rig.volume.dat);
  }
  SUBCASE("truncated") {
    fs::resize_file(rig.volume.dat, fs::file_size(rig.volume.dat) - 1);
  }
  SUBCASE("truncated, and written again before anyone looked") {
    fs::resize_file(rig.volume.dat, 8);
    rig.volume.put(3, pattern(1000));
  }
  SUBCASE("rewritten in place") {
    overwrite(rig.volume.dat, 4, big_endian(1, 2));
  }
  SUBCASE("being copied over") {
    write_file(rig.data / "1.note", "");
  }
  SUBCASE("tiered out, with the local file kept") {
    write_file(rig.data / "1.vif", R"({"files": [{"backendType": "s3"}]})");
  }
  SUBCASE("unmounted") {
    rig.server.mounted.erase(Rig::kVolume);
  }
  SUBCASE("vacuumed in directories that we don't see") {
    rig.server.mounted[Rig::kVolume].revision = 1;
  }
  rig.wait();
  CHECK_FALSE(rig.fabric->read(leased));
  CHECK(rig.fabric->regions() == 1);
  CHECK(rig.fabric->read(bystander) == "bystander");
  CHECK(rig.open_files() == 0);
  rig.release(leased);
}

TEST_CASE("appends, and a .vif rewritten in place, revoke nothing") {
  Rig rig;
  rig.volume.put(1, "first");
  const auto capability = *rig.prepare(1);
  rig.volume.put(2, "second");
  for (const char* vif : {"", R"({"readOnly": true})"}) {
    write_file(rig.data / "1.vif", vif);
    rig.wait();
    CHECK(rig.fabric->read(capability) == "first");
  }
}

TEST_CASE("a prepare sees a vacuum without waiting for a check, even between its two renames") {
  Rig rig;
  rig.volume.put(1, "garbage");
  rig.volume.put(2, "keeper!");
  const auto stale = *rig.prepare(2);
  const VolumeWriter compacted(rig.data / "new", {.revision = 1});
  compacted.put(2, "keeper!");
  rig.server.mounted[Rig::kVolume].revision = 1;

  fs::rename(compacted.dat, rig.volume.dat);
  CHECK(rig.prepare(1).failed_with(refusal::kCorrupt));
  CHECK_FALSE(rig.fabric->read(stale));
  fs::rename(compacted.idx, rig.volume.idx);
  CHECK(rig.fetch(2) == "keeper!");
  CHECK(rig.fetch(1) == "not found");
}

TEST_CASE("a revocation during a registration does not miss it") {
  Rig rig;
  rig.volume.put(1, "data");
  rig.fabric->while_exposing = [&] {
    fs::remove(rig.volume.dat);
    rig.wait();
    return Status();
  };
  CHECK(rig.prepare(1).failed_with(refusal::kBusy));
  CHECK(rig.fabric->regions() == 0);
}

TEST_CASE("the key of a deleted or overwritten needle dies with its lease") {
  Rig rig;
  rig.volume.put(1, "old");
  const auto capability = *rig.prepare(1);
  SUBCASE("deleted") {
    rig.volume.remove(1);
  }
  SUBCASE("overwritten") {
    rig.volume.put(1, "new");
    CHECK(rig.fetch(1) == "new");
  }
  rig.wait(Rig::kLease);
  CHECK(rig.fabric->read(capability) == "old");
  rig.wait(Rig::kReadTimeout);
  CHECK_FALSE(rig.fabric->read(capability));
}

TEST_CASE("a slow volume server revokes nothing, and a dead one everything") {
  Rig rig;
  rig.volume.put(1, "data");
  const auto capability = *rig.prepare(1);
  rig.server.failure = Error{Errc::kTimedOut, "slow"};
  rig.wait();
  CHECK(rig.fabric->read(capability) == "data");
  CHECK(rig.prepare(ReadRequest{{VolumeId{2}, NeedleId{1}, kCookie}}).failed_with(refusal::kBusy));
  rig.server.failure = Error{Errc::kUnavailable, "refused"};
  rig.wait();
  CHECK_FALSE(rig.fabric->read(capability));
}

TEST_CASE("one slow volume does not hide the unmounting of others") {
  Rig rig;
  rig.volume.put(1, "slow");
  VolumeWriter(rig.data / "2").put(1, "unmounted");
  rig.server.mounted[VolumeId{2}] = {};
  const auto slow = *rig.prepare(1);
  const auto unmounted = *rig.prepare(ReadRequest{{VolumeId{2}, NeedleId{1}, kCookie}});
  rig.server.slow = {Rig::kVolume};
  rig.server.mounted.erase(VolumeId{2});
  rig.wait();
  CHECK_FALSE(rig.fabric->read(unmounted));
  CHECK(rig.fabric->read(slow) == "slow");
}

TEST_CASE("a volume's leased keys are revoked before its others") {
  Rig rig;
  rig.volume.put(1, "abc");
  REQUIRE(rig.fetch(1, 0, 1) == "a");
  const auto leased = *rig.prepare(1, 1, 1);
  REQUIRE(rig.fetch(1, 2, 1) == "c");
  int revoked_too_early = 0;
  rig.fabric->after_revoking = [&] { revoked_too_early += rig.fabric->read(leased) ? 1 : 0; };
  fs::remove(rig.volume.dat);
  rig.wait();
  rig.fabric->after_revoking = nullptr;
  CHECK(rig.fabric->regions() == 0);
  CHECK(revoked_too_early == 0);
}

TEST_CASE("aged regions go a share at a time, and their volume is watched until the last has gone") {
  constexpr std::size_t kShare = LeaseTable::kMaxAgedPerSweep;
  Rig rig;
  rig.fabric->region_limit = 3 * kShare;
  rig.volume.put(1, pattern(3 * kShare));
  for (std::size_t offset = 0; offset < 3 * kShare; ++offset) rig.release(*rig.prepare(1, offset, 1));
  constexpr std::uint32_t kVolumes = 9;
  for (std::uint32_t id = 2; id <= kVolumes; ++id) {
    const VolumeWriter idle(rig.data / std::to_string(id));
    rig.server.mounted[VolumeId{id}] = {};
    REQUIRE(rig.prepare(ReadRequest{{VolumeId{id}, NeedleId{1}, kCookie}}).failed_with(Errc::kNotFound));
  }
  rig.wait(10min);
  CHECK(rig.fabric->regions() == 2 * kShare);
  rig.server.mounted.erase(Rig::kVolume);
  rig.wait();
  CHECK(rig.fabric->regions() == 0);
}

TEST_CASE("after a pause the volume server is asked before anything is granted") {
  Rig rig;
  rig.volume.put(1, "data");
  REQUIRE(rig.fetch(1) == "data");
  REQUIRE(rig.fetch(1) == "data");
  CHECK(rig.server.calls == 1);
  rig.clock.advance(10min);
  rig.server.mounted.clear();
  CHECK(rig.fetch(1) == "volume not registered");
}

TEST_CASE("idle volumes are checked a few at a time, and each gets its turn") {
  constexpr std::uint32_t kVolumes = 21;
  Rig rig;
  for (std::uint32_t id = 1; id <= kVolumes; ++id) {
    VolumeWriter(rig.data / std::to_string(id)).put(1, "data");
    rig.server.mounted[VolumeId{id}] = {};
    REQUIRE(rig.prepare(ReadRequest{{VolumeId{id}, NeedleId{1}, kCookie}}).ok());
  }
  for (int check = 0; check < 2; ++check) rig.wait();
  rig.server.calls = 0;
  rig.wait(10min);
  CHECK(rig.server.calls == 2);

  rig.server.mounted = {{VolumeId{3}, {}}, {VolumeId{4}, {}}, {VolumeId{20}, {}}};
  for (std::uint32_t check = 0; check <= kVolumes / 2; ++check) rig.wait();
  CHECK(rig.open_files() == 3 * 2);
}

}  // namespace
}  // namespace sw::exporter::test
