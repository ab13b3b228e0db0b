#include <doctest/doctest.h>

#include <random>

#include "common/seaweed/checksum.h"
#include "exporter/refusal.h"
#include "tests/unit/exporter/fixtures.h"

namespace sw::exporter::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("a capability opens exactly the range, in every format, with or without a .vif") {
  const std::string payload = pattern(5000);
  for (const int version : {1, 2, 3}) {
    for (const auto width : {IndexWidth::kStandard, IndexWidth::kLargeDisk}) {
      for (const char* vif :
           {"", "{\"files\": 3, ",
            width == IndexWidth::kStandard ? R"({"bytesOffset": 4})" : R"({"files": [], "bytesOffset": 5})"}) {
        CAPTURE(version);
        CAPTURE(std::string(vif));
        Rig rig;
        const VolumeWriter volume(rig.data / "1", {version, width});
        write_file(rig.data / "1.vif", vif);
        CHECK(rig.fetch(1) == "not found");
        volume.put(1, "first");
        CHECK(rig.fetch(1) == "first");
        volume.put(2, payload);
        CHECK(rig.fetch(2, 4990) == payload.substr(4990));

        const auto part = rig.prepare(2, 100, 200);
        REQUIRE(part.ok());
        CHECK(rig.fabric->read(*part) == payload.substr(100, 200));
        CHECK(part->range == ByteRange{100, 200});
        CHECK(part->needle_length == payload.size());
        CHECK(part->crc == crc32c(as_bytes(payload)));
      }
    }
  }
}

TEST_CASE("a large-disk volume is read beyond 32 GiB") {
  Rig rig;
  const VolumeWriter volume(rig.data / "1", {.width = IndexWidth::kLargeDisk});
  volume.put(1, "near");
  fs::resize_file(volume.dat, 33 * kGiB);
  volume.put(2, "far");
  CHECK(rig.fetch(2) == "far");
}

TEST_CASE("volumes are found by collection, in any directory, with the index apart") {
  Rig rig;
  const VolumeWriter volume(rig.more_data / "my_photos_1");
  volume.put(1, "photo");
  fs::rename(volume.idx, rig.index / "my_photos_1.idx");
  rig.server.mounted[Rig::kVolume].collection = "my_photos";
  CHECK(rig.fetch(1) == "photo");
}

TEST_CASE("an index beside the data comes before one in the index directory") {
  Rig rig;
  rig.volume.put(1, "beside");
  write_file(rig.index / "1.idx", "");
  CHECK(rig.fetch(1) == "beside");
}

TEST_CASE("a volume that is not plainly here is not registered") {
  Rig rig;
  rig.volume.put(1, "data");
  SUBCASE("unmounted") {
    rig.server.mounted.clear();
  }
  SUBCASE("the server is down") {
    rig.server.failure = Error{Errc::kUnavailable, "refused"};
  }
  SUBCASE("being copied") {
    write_file(rig.data / "1.note", "");
  }
  SUBCASE("tiered out") {
    write_file(rig.data / "1.vif", R"({"files": [{"backendType": "s3"}]})");
  }
  SUBCASE("no index") {
    fs::remove(rig.volume.idx);
  }
  SUBCASE("in no directory of ours") {
    rig.server.mounted[Rig::kVolume].collection = "elsewhere";
  }
  SUBCASE("other files than the server's") {
    rig.server.mounted[Rig::kVolume].revision = 1;
  }
  SUBCASE("a collection that is a path") {
    VolumeWriter(rig.data / "_1").put(1, "data");
    rig.server.mounted[Rig::kVolume].collection = "./";
  }
  CHECK(rig.fetch(1) == "volume not registered");
}

TEST_CASE("a wrong cookie, a deleted needle and an unknown one look alike") {
  Rig rig;
  rig.volume.put(1, "secret", {.flags = 0x01});
  rig.volume.put(2, "doomed");
  CHECK(rig.fetch(2) == "doomed");
  rig.volume.remove(2);
  for (const auto& answer :
       {rig.prepare({{Rig::kVolume, NeedleId{1}, Cookie{1}}, 99, 1}), rig.prepare(2), rig.prepare(3)}) {
    REQUIRE(answer.failed_with(refusal::kNotFound));
    CHECK(answer.error().message == "not found");
  }
}

TEST_CASE("gzip, chunk lists and empty needles are refused") {
  Rig rig;
  rig.volume.put(1, "data", {.flags = 0x01});
  rig.volume.put(2, "data", {.flags = 0x80});
  rig.volume.put(3, "");
  CHECK(rig.prepare(1).failed_with(refusal::kGzip));
  CHECK(rig.prepare(2).failed_with(refusal::kManifest));
  CHECK(rig.prepare(3).failed_with(refusal::kOutOfRange));
  CHECK(rig.fabric->regions() == 0);
}

TEST_CASE("a range must lie inside the needle") {
  Rig rig;
  rig.volume.put(1, "0123456789");
  CHECK(rig.fetch(1, 9, 1) == "9");
  for (const ByteRange range : {ByteRange{0, 11}, {9, 2}, {10, 0}, {10, 1}, {1, UINT64_MAX}, {UINT64_MAX, 2}}) {
    CHECK(rig.prepare(1, range.offset, range.length).failed_with(refusal::kOutOfRange));
  }
}

TEST_CASE("a needle that is too long for one key is granted in parts") {
  constexpr std::uint64_t kLength = Exporter::kMaxRangeLength + 1;
  constexpr std::uint32_t kBody = 4 + kLength + 1;  // its length, the payload and the flags
  Rig rig;
  const std::uint64_t at = fs::file_size(rig.volume.dat);
  append_file(rig.volume.dat,
              big_endian(raw(kCookie), 4) + big_endian(1, 8) + big_endian(kBody, 4) + big_endian(kLength, 4) + "start");
  fs::resize_file(rig.volume.dat, at + kBody + kKiB);
  append_file(rig.volume.idx, index_record(1, at, kBody, IndexWidth::kStandard));
  CHECK(rig.fetch(1).starts_with("range longer than 256"));
  CHECK(rig.fetch(1, 0, 5) == "start");
}

TEST_CASE("a volume whose index fails at the first reading keeps no file open, and is tried again") {
  Rig rig;
  write_file(rig.data / "1.vif", R"({"bytesOffset": 4})");
  rig.volume.put(1, "first");
  const std::uint64_t sound = fs::file_size(rig.volume.idx);
  fs::resize_file(rig.volume.idx, sound * (NeedleIndex::kMaxRecords + 1));
  CHECK(rig.fetch(1).starts_with("the index has more than"));
  CHECK(rig.open_files() == 0);
  fs::resize_file(rig.volume.idx, sound);
  CHECK(rig.fetch(1) == "first");
}

TEST_CASE("a needle expires with its TTL") {
  for (const int version : {2, 3}) {
    Rig rig;
    VolumeWriter(rig.data / "1", {version}).put(1, "brief", {.ttl_minutes = 3});
    rig.clock.advance(3min - 1ns);
    CHECK(rig.fetch(1) == "brief");
    rig.clock.advance(1ns);
    CHECK(rig.prepare(1).failed_with(refusal::kExpired));
    rig.wait();
    CHECK(rig.fabric->regions() == 0);
  }
}

TEST_CASE("ranges of needles up to 1 MiB are checked against the CRC") {
  Rig rig;
  rig.volume.put(1, "old checksum", {.legacy_crc = true});
  CHECK(rig.fetch(1, 0, 3) == "old");
  overwrite(rig.volume.dat, rig.volume.put(2, pattern(kMiB)) + kMiB, "rot");
  overwrite(rig.volume.dat, rig.volume.put(3, pattern(kMiB + 1)) + kMiB, "rot");
  CHECK(rig.prepare(2, 0, 10).failed_with(refusal::kCorrupt));
  CHECK(rig.prepare(3, 0, 10).ok());
}

TEST_CASE("a range is widened to a needle that is in memory, if the client allows and there is room") {
  const std::string payload = pattern(300 * kKiB);
  const ReadRequest request{{Rig::kVolume, NeedleId{1}, kCookie}, 10, 20, /*may_widen=*/true};
  for (const auto& [budget, granted] : {std::pair{kMiB, ByteRange{0, payload.size()}}, {128 * kKiB, {10, 20}}}) {
    Rig rig(budget);
    rig.volume.put(1, payload);
    const auto capability = rig.prepare(request);
    REQUIRE(capability.ok());
    CHECK(capability->range == granted);
    CHECK(rig.fabric->read(*capability) == payload.substr(granted.offset, granted.length));
    CHECK(rig.fetch(1, 10, 20) == payload.substr(10, 20));
  }
}

TEST_CASE("where widening costs a copy, a large needle has to be asked for twice") {
  Rig rig;
  rig.volume.put(1, pattern(2 * kMiB));
  rig.volume.put(2, pattern(kMiB));
  const auto granted = [&](std::uint64_t id, std::uint64_t offset) {
    return rig.prepare({{Rig::kVolume, NeedleId{id}, kCookie}, offset, 20, /*may_widen=*/true})->range;
  };
  rig.fabric->copying = true;
  CHECK(granted(2, 10) == ByteRange{0, kMiB});

  SUBCASE("asked for before") {
    CHECK(granted(1, 10) == ByteRange{10, 20});
  }
  SUBCASE("unless it has a region") {
    REQUIRE(rig.prepare(1).ok());
  }
  SUBCASE("but not where it costs none") {
    rig.fabric->copying = false;
  }
  CHECK(granted(1, 5000) == ByteRange{0, 2 * kMiB});
}

TEST_CASE("a needle that is not in memory is not widened") {
  Rig rig;
  // The payload is a hole, so nothing has ever brought its middle into the page cache.
  constexpr std::uint32_t kLength = 48 * kMiB;
  append_file(rig.volume.dat,
              big_endian(raw(kCookie), 4) + big_endian(1, 8) + big_endian(kLength + 5, 4) + big_endian(kLength, 4));
  fs::resize_file(rig.volume.dat, kLength + 48);
  append_file(rig.volume.idx, index_record(1, 8, kLength + 5, IndexWidth::kStandard));
  const auto capability = rig.prepare({{Rig::kVolume, NeedleId{1}, kCookie}, 10, 20, /*may_widen=*/true});
  REQUIRE(capability.ok());
  CHECK(capability->range == ByteRange{10, 20});
}

TEST_CASE("without RDMA nothing is granted, and the reason is told") {
  SUBCASE("turned off") {
    Rig rig(kMiB, /*enabled=*/false);
    rig.volume.put(1, "data");
    CHECK(rig.prepare(1).failed_with(refusal::kDisabled));
    CHECK(rig.server.calls == 0);
  }
  SUBCASE("lost, and back") {
    Rig rig;
    rig.volume.put(1, "data");
    REQUIRE(rig.prepare(1).ok());
    rig.exporter.explain_outage("no device");
    rig.exporter.detach(*rig.fabric);
    CHECK(rig.fabric->regions() == 0);
    CHECK(rig.fetch(1) == "RDMA disabled: no device");
    CHECK(rig.exporter.endpoints().failed_with(refusal::kDisabled));
    rig.exporter.attach(rig.fabric);
    CHECK(rig.fetch(1) == "data");
  }
}

TEST_CASE("a batch answers in order, and is busy for what it has no time for") {
  Rig rig;
  std::vector<ReadRequest> batch;
  for (std::uint64_t id = 1; id <= 4; ++id) {
    rig.volume.put(id, std::to_string(id));
    batch.push_back({{Rig::kVolume, NeedleId{id}, kCookie}});
  }
  rig.fabric->while_exposing = [&] {
    rig.clock.advance(600ms);
    return Status();
  };
  const auto answers = rig.exporter.prepare(batch, kClient, 1s);
  REQUIRE(answers.size() == 4);
  CHECK(rig.fabric->read(*answers[0]) == "1");
  CHECK(rig.fabric->read(*answers[1]) == "2");
  CHECK(answers[2].failed_with(refusal::kBusy));
  CHECK(answers[3].failed_with(refusal::kBusy));
  CHECK(rig.exporter.prepare(batch, kClient, 0s).front().ok());
}

TEST_CASE("files cut at any length serve the needles that are whole, and no others") {
  Rig rig;
  rig.volume.put(1, "first");
  const std::uint64_t second = rig.volume.put(2, "second");
  SUBCASE(".dat") {
    for (auto size = fs::file_size(rig.volume.dat) - 8; size-- > 0;) {
      fs::resize_file(rig.volume.dat, size);
      CHECK(rig.prepare(2).failed_with(refusal::kCorrupt));
      if (size >= second) CHECK(rig.fetch(1) == "first");
      if (size < second - 8) CHECK(rig.prepare(1).failed_with(refusal::kCorrupt));
    }
  }
  SUBCASE(".idx") {
    for (auto size = fs::file_size(rig.volume.idx); size-- > 0;) {
      fs::resize_file(rig.volume.idx, size);
      CHECK(rig.fetch(2) == "not found");
      CHECK(rig.fetch(1) == (size >= 16 ? "first" : "not found"));
    }
  }
}

TEST_CASE("an unknown format is refused") {
  Rig rig;
  VolumeWriter(rig.data / "1", {.version = 4}).put(1, "data");
  CHECK(rig.fetch(1) == "unknown volume format 4");
}

TEST_CASE("a .vif that names an unknown format is refused, whenever it is written") {
  for (const std::string vif : {R"({"bytesOffset": 6})", R"({"bytesOffset": "4"})", R"({"version": 4})",
                                R"({"version": -1, "bytesOffset": 4})"}) {
    CAPTURE(vif);
    Rig rig;
    rig.volume.put(1, "data");
    write_file(rig.data / "1.vif", R"({"version": 0, "bytesOffset": 0, "unheard of": 1})");
    const auto held = rig.prepare(1);
    REQUIRE(held.ok());
    write_file(rig.data / "1.vif", vif);
    CHECK(rig.fetch(1).starts_with("unknown volume format"));
    CHECK_FALSE(rig.fabric->read(*held));
  }
}

TEST_CASE("a needle with an unknown flag is refused, and its neighbours are not") {
  Rig rig;
  rig.volume.put(1, "data", {.flags = 0x40});
  rig.volume.put(2, "plain");
  CHECK(rig.fetch(1).starts_with("unknown volume format"));
  CHECK(rig.fetch(2) == "plain");
}

TEST_CASE("garbage in either file never yields other bytes") {
  constexpr unsigned kNeedles = 6;
  int served = 0;
  int refused = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Rig rig;
    for (unsigned id = 1; id <= kNeedles; ++id) rig.volume.put(id, pattern(20, id), {.ttl_minutes = 9});
    if (seed % 2 == 0) REQUIRE(rig.prepare(1).ok());
    const std::string& path = seed % 3 == 0 ? rig.volume.idx : rig.volume.dat;
    for (unsigned hits = 1 + random() % 4; hits > 0; --hits) {
      overwrite(path, random() % fs::file_size(path), pattern(1 + random() % (seed % 10 == 0 ? 300 : 3), random()));
    }
    for (unsigned id = 1; id <= kNeedles; ++id) {
      const auto capability = rig.prepare(id, 1, 19);
      ++(capability ? served : refused);
      if (capability) CHECK(rig.fabric->read(*capability) == pattern(20, id).substr(1));
    }
  }
  CHECK(served > 400);
  CHECK(refused > 400);
}

}  // namespace
}  // namespace sw::exporter::test
