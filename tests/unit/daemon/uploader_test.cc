#include "daemon/transport/uploader.h"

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
  bool places_alike(const FilerPath& /*folder*/) override { return true; }

  Result<std::vector<Assignment>> assign(const FilerPath& /*path*/, std::chrono::seconds /*ttl*/,
                                         int /*count*/) override {
    ++drawn;
    const FileId id{VolumeId{drawn % draws_per_good_place == 0 ? 2U : 1U}, NeedleId{drawn}};
    return std::vector<Assignment>{{.id = id, .name = id.str(), .location = {{"a", 1}}}};
  }

  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override {
    if (!request.target.starts_with("/1,")) return volumes_.send(request);
    ++stalls;
    clock.advance(request.stall_limit);
    return Error{Errc::kUnavailable, "no progress"};
  }

  FakeClock clock;
  std::uint64_t draws_per_good_place = 4;
  std::uint64_t drawn = 0;
  int stalls = 0;

 private:
  testing::TwoReplicas locator_;
  testing::FakeVolumes volumes_;
};

struct StallingUploads : StallingVolume {
  Result<Chunk> store() { return uploader.store({}, std::array{as_bytes("bytes")}); }

  VolumeDirectory directory{*this, {}, clock};
  std::unique_ptr<BufferPool> scratch = *BufferPool::create(kMiB);
  HttpNeedles needles{*this, *scratch, VolumeAccess::kDirect};
  Uploader uploader{*this, directory, needles, {}, 60s, clock};
};

TEST_CASE_FIXTURE(StallingUploads, "a volume that has stalled an upload to its limit is not tried again") {
  SUBCASE("among many good ones") {}
  SUBCASE("even if the master seldom offers a good one") {
    draws_per_good_place = 300;
  }
  for (int upload = 0; upload < 3; ++upload) {
    const auto chunk = store();
    REQUIRE(chunk);
    CHECK(chunk->id.volume == VolumeId{2});
  }
  CHECK(stalls == 1);
}

TEST_CASE_FIXTURE(StallingUploads, "a long search for a good volume is not repeated while there is none") {
  draws_per_good_place = UINT64_MAX;
  REQUIRE_FALSE(store());
  REQUIRE(drawn > 300);
  drawn = 0;
  REQUIRE_FALSE(store());
  CHECK(drawn < 300);
}

}  // namespace
}  // namespace sw
