// More volumes hold keys than a check takes in turn, so revocation rests on the kernel's news.

#include <doctest/doctest.h>
#include <sys/resource.h>

#include <fstream>

#include "exporter/directory_watch.h"
#include "tests/unit/exporter/fixtures.h"

namespace sw::exporter::test {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kManyVolumes = 60;
constexpr VolumeId kChanged{40};

struct ManyVolumes : Rig {
  ManyVolumes() {
    for (std::uint32_t id = 1; id <= kManyVolumes; ++id) {
      VolumeWriter(data / fmt::format("my.data_set_{}", id)).put(1, "data");
      server.mounted[VolumeId{id}] = {"my.data_set"};
    }
  }

  void use_all() {
    for (std::uint32_t id = 1; id <= kManyVolumes; ++id) {
      REQUIRE(prepare(ReadRequest{{VolumeId{id}, NeedleId{1}, kCookie}}).ok());
    }
    for (int check = 0; check < 2; ++check) wait();
  }

  std::string changed(const char* extension) const {
    return data / fmt::format("my.data_set_{}.{}", raw(kChanged), extension);
  }

  // As the volume server does it.
  void unmount() {
    std::ifstream(changed("dat")).close();
    server.mounted.erase(kChanged);
  }
};

bool temporary_directories_are_unwatchable() {
  const TemporaryDirectory directory;
  write_file(directory / "1.dat", "");
  return !DirectoryWatch().cover(*ReadOnlyFile::open(directory / "1.dat"));
}

TEST_CASE("volumes that nobody touches are not all asked about") {
  if (temporary_directories_are_unwatchable()) {
    MESSAGE("skipped: the temporary directory is not on a local file system");
    return;
  }
  ManyVolumes crowd;
  crowd.use_all();
  crowd.server.calls = 0;
  crowd.wait();
  CHECK(crowd.server.calls == 2);
  CHECK(crowd.fabric->regions() == kManyVolumes);
}

TEST_CASE("one check finds the changed volume among many") {
  ManyVolumes crowd;
  crowd.use_all();
  SUBCASE("vacuumed") {
    fs::rename(VolumeWriter(crowd.index / "new").dat, crowd.changed("dat"));
  }
  SUBCASE("deleted") {
    fs::remove(crowd.changed("idx"));
  }
  SUBCASE("truncated") {
    fs::resize_file(crowd.changed("dat"), 8);
  }
  SUBCASE("being copied over") {
    write_file(crowd.changed("note"), "");
  }
  SUBCASE("tiered out") {
    write_file(crowd.changed("vif"), R"({"files": [{"backendType": "s3"}]})");
  }
  SUBCASE("unmounted") {
    crowd.unmount();
  }
  SUBCASE("closed a moment before it is unmounted") {
    std::ifstream(crowd.changed("dat")).close();
    crowd.wait();
    crowd.server.mounted.erase(kChanged);
  }
  SUBCASE("unmounted while the server is slow") {
    crowd.unmount();
    crowd.server.slow = {kChanged};
    for (int check = 0; check < 4; ++check) crowd.wait();
    crowd.server.slow.clear();
  }
  SUBCASE("unmounted after the kernel's queue has overflowed") {
    std::ofstream one(crowd.data / "one");
    std::ofstream other(crowd.data / "other");
    for (int write = 0; write < 20'000; ++write) (write % 2 == 0 ? one : other).put('x').flush();
    crowd.unmount();
  }
  crowd.wait();
  CHECK(crowd.fabric->regions() == kManyVolumes - 1);
}

TEST_CASE("a volume that can change without news is looked at by every check") {
  ManyVolumes crowd;
  const std::string elsewhere = crowd.index / "elsewhere";
  SUBCASE("a symbolic link") {
    fs::rename(crowd.changed("dat"), elsewhere);
    fs::create_symlink(elsewhere, crowd.changed("dat"));
  }
  SUBCASE("a hard link") {
    fs::create_hard_link(crowd.changed("dat"), elsewhere);
  }
  crowd.use_all();
  fs::resize_file(elsewhere, 8);
  crowd.wait();
  CHECK(crowd.fabric->regions() == kManyVolumes - 1);
}

TEST_CASE("a server that stops answering loses all its keys within two checks") {
  ManyVolumes crowd;
  crowd.use_all();
  crowd.server.failure = Error{Errc::kUnavailable, "refused"};
  for (int check = 0; check < 2; ++check) crowd.wait();
  CHECK(crowd.fabric->regions() == 0);
}

TEST_CASE("more volumes than descriptors are all served") {
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &usual) == 0);
  const rlimit low{96, usual.rlim_max};
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &low) == 0);
  ManyVolumes crowd;
  for (std::uint32_t id = 1; id <= kManyVolumes; ++id) {
    CHECK(crowd.prepare(ReadRequest{{VolumeId{id}, NeedleId{1}, kCookie}}).ok());
    crowd.clock.advance(1ms);
  }
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &usual) == 0);
  CHECK(crowd.open_files() == 72);
  CHECK(crowd.fabric->regions() == 36);
}

}  // namespace
}  // namespace sw::exporter::test
