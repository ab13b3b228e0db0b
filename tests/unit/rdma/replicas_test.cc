// Which replica a needle is read from.

#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <set>

#include "client/chunks/fetcher.h"
#include "tests/unit/daemon/fake_cluster.h"
#include "tests/unit/rdma/fakes.h"

namespace sw {
namespace {

constexpr int kNeedles = 300;

using Needles = std::set<NeedleId>;

struct Locator final : VolumeLocator {
  Result<std::vector<VolumeLocation>> locate(VolumeId /*volume*/) override {
    return std::vector<VolumeLocation>{{{"far", 1}, {}, "there"}, {{"a", 1}, {}, "here"}, {{"b", 1}, {}, "here"}};
  }
  Result<std::vector<Assignment>> assign(const AssignRequest& /*wanted*/) override {
    return Error{Errc::kUnsupported, "read only"};
  }
  FilerCapabilities capabilities() const override { return {}; }
  bool places_alike(const FilerPath& /*directory*/) override { return true; }
};

// By host.
struct Exporters final : DirectReader {
  Status read(const DirectRead& request, Buffer& /*destination*/) override {
    const std::string& host = request.server.host;
    ++asked[host];
    if (const auto failure = failures.find(host); failure != failures.end()) return Error{failure->second, "failed"};
    served[host].insert(request.wanted.id.needle);
    for (const NeedleRange& next : request.upcoming()) announced[host].insert(next.id.needle);
    return {};
  }
  Status connect(const HostPort& /*server*/) override { return {}; }

  std::map<std::string, Errc> failures;
  std::map<std::string, int> asked;
  std::map<std::string, Needles> served;
  std::map<std::string, Needles> announced;
};

struct ReplicaRig {
  ReplicaRig() {
    auto reader = std::make_unique<Exporters>();
    exporters = reader.get();
    fetcher.emplace(directory, http, std::unique_ptr<DirectReader>(std::move(reader)), Duration(), env);
    for (int count = 0; count < kNeedles; ++count) chunks.push_back(volumes.store(0, "x"));
  }

  void read_all() {
    for (const Chunk& chunk : chunks) {
      Buffer buffer = pool->try_take(1).value();
      REQUIRE(fetcher->read({.chunk = chunk, .range = {0, 1}, .upcoming = [&] { return chunks; }}, buffer));
    }
  }

  fake::Clock clock;
  Env env{clock};
  Locator locator;
  testing::FakeVolumes volumes;
  VolumeDirectory directory{locator, {.data_center = "here"}, clock};
  std::unique_ptr<BufferPool> pool = *BufferPool::create(kMiB);
  HttpNeedles http{volumes, *pool, VolumeAccess::kDirect, locator, env.keyring};
  Exporters* exporters = nullptr;
  std::optional<Fetcher> fetcher;
  std::vector<Chunk> chunks;
};

TEST_CASE_FIXTURE(ReplicaRig, "needles are spread over the near replicas, and each keeps to its own") {
  read_all();
  read_all();
  CHECK(exporters->served["a"].size() + exporters->served["b"].size() == kNeedles);
  CHECK(exporters->asked["far"] == 0);
  for (const char* host : {"a", "b"}) {
    CHECK(exporters->served[host].size() > kNeedles / 4);
    CHECK(exporters->announced[host] == exporters->served[host]);
  }
}

TEST_CASE_FIXTURE(ReplicaRig, "mounts differ in the replica that they take a needle from") {
  VolumeDirectory other(locator, {.data_center = "here"}, clock);
  CHECK(std::ranges::any_of(chunks, [&](const Chunk& chunk) {
    return (*directory.replicas(chunk.id))[0].address != (*other.replicas(chunk.id))[0].address;
  }));
}

TEST_CASE_FIXTURE(ReplicaRig, "a replica without RDMA leaves its needles to a near one that has it") {
  exporters->failures["a"] = Errc::kUnavailable;
  read_all();
  CHECK(exporters->served["b"].size() == kNeedles);
  CHECK(exporters->announced["b"].size() == kNeedles);
  CHECK(volumes.bytes_sent == 0);

  exporters->failures["b"] = Errc::kUnavailable;
  read_all();
  CHECK(volumes.bytes_sent == kNeedles);
  CHECK(exporters->asked["far"] == 0);
}

TEST_CASE_FIXTURE(ReplicaRig, "a needle that one exporter refuses is not asked of the next") {
  exporters->failures = {{"a", Errc::kUnsupported}, {"b", Errc::kUnsupported}};
  read_all();
  CHECK(exporters->asked["a"] + exporters->asked["b"] == kNeedles);
  CHECK(volumes.bytes_sent == kNeedles);
}

TEST_CASE_FIXTURE(ReplicaRig, "a suspect server goes last for a while, and then gets the same needles back") {
  read_all();
  const auto before = std::exchange(exporters->served, {});
  directory.suspect({"a", 1});
  read_all();
  CHECK(std::exchange(exporters->served, {})["b"].size() == kNeedles);
  clock.advance(std::chrono::minutes(1));
  read_all();
  CHECK(exporters->served == before);
}

}  // namespace
}  // namespace sw
