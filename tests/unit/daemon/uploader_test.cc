#include "client/chunks/uploader.h"

#include <doctest/doctest.h>

#include "tests/unit/daemon/fake_cluster.h"
#include "tests/unit/timing.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

// Most places are in volume 1, whose server waits for a former replica that nobody names.
class StallingVolume : public VolumeLocator, public HttpClient {
 public:
  Result<std::vector<VolumeLocation>> locate(VolumeId volume) override { return locator_.locate(volume); }
  FilerCapabilities capabilities() const override { return {}; }
  bool places_alike(const FilerPath& /*directory*/) override { return true; }

  Result<std::vector<Assignment>> assign(const AssignRequest& /*wanted*/) override {
    ++drawn;
    const FileId id{VolumeId{drawn % draws_per_good_assignment == 0 ? 2U : 1U}, NeedleId{drawn}};
    return std::vector<Assignment>{{.id = id, .name = id.str(), .location = {{"a", 1}}}};
  }

  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override {
    if (!request.target.starts_with("/1,")) return volumes_.send(request);
    ++stalls;
    if (!complaint.empty()) {
      auto response = std::make_unique<testing::CannedResponse>();
      response->code = 500;
      response->body = complaint;
      clock.advance(time_per_complaint);
      return response;
    }
    clock.advance(request.stall_limit);
    return Error{Errc::kUnavailable, "no progress"};
  }

  FakeClock clock;
  Env env{clock};
  std::uint64_t draws_per_good_assignment = 4;
  std::uint64_t drawn = 0;
  int stalls = 0;
  std::string complaint;  // if set, volume 1 answers with this
  Duration time_per_complaint{};

 private:
  testing::TwoReplicas locator_;
  testing::FakeVolumes volumes_;
};

struct StallingUploads : StallingVolume {
  Result<Chunk> store() { return uploader.store({}, std::array{as_bytes("bytes")}); }

  VolumeDirectory directory{*this, {}, clock};
  std::unique_ptr<BufferPool> scratch = *BufferPool::create(kMiB);
  HttpNeedles needles{*this, *scratch, VolumeAccess::kDirect, *this, env.keyring};
  Uploader uploader{*this, directory, needles, {}, 60s, env};
};

TEST_CASE_FIXTURE(StallingUploads, "room is waited for once, until there has been some") {
  const auto tries_to_find_no_room = [&] {
    draws_per_good_assignment = UINT64_MAX;
    const int before = stalls;
    CHECK(store().failed_with(Errc::kNoSpace));
    return stalls - before;
  };
  complaint = "no space left on device";
  time_per_complaint = 25s;
  CHECK(tries_to_find_no_room() > 1);
  CHECK(tries_to_find_no_room() == 1);
  draws_per_good_assignment = 1;
  CHECK(store());
  CHECK(tries_to_find_no_room() > 1);
}

TEST_CASE_FIXTURE(StallingUploads, "a volume that has stalled an upload to its limit is not tried again") {
  SUBCASE("among many good ones") {}
  SUBCASE("even if the master seldom offers a good one") {
    draws_per_good_assignment = 300;
  }
  for (int upload = 0; upload < 3; ++upload) {
    const auto chunk = store();
    REQUIRE(chunk);
    CHECK(chunk->id.volume == VolumeId{2});
  }
  CHECK(stalls == 1);
}

TEST_CASE_FIXTURE(StallingUploads, "a long search for a good volume is not repeated while there is none") {
  draws_per_good_assignment = UINT64_MAX;
  REQUIRE_FALSE(store());
  REQUIRE(drawn > 300);
  drawn = 0;
  REQUIRE_FALSE(store());
  CHECK(drawn < 300);
}

TEST_CASE_FIXTURE(StallingUploads, "a volume whose server complains of a replica is not tried again") {
  SUBCASE("in the Go server's words") {
    complaint = "failed to write to replicas for volume 1";
  }
  SUBCASE("in the Rust server's") {
    complaint = "replication failed: connection refused";
  }
  for (int upload = 0; upload < 3; ++upload) REQUIRE(store());
  CHECK(stalls == 1);
}

TEST_CASE_FIXTURE(StallingUploads, "a full disk is known by the Rust server's words too") {
  draws_per_good_assignment = UINT64_MAX;
  complaint = "write error: No space left on device (os error 28)";
  CHECK(Uploader(*this, directory, needles, {}, {}, env)
            .store({}, std::array{as_bytes("bytes")})
            .failed_with(Errc::kNoSpace));
}

}  // namespace
}  // namespace sw
