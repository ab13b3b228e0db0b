#include "daemon/transport/uploader.h"

#include <doctest/doctest.h>

#include "tests/unit/daemon/fake_cluster.h"
#include "tests/unit/timing.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

// Three places in four are in volume 1, whose server waits for a former replica that nobody names.
class StallingVolume : public VolumeLocator, public HttpClient {
 public:
  Result<std::vector<VolumeLocation>> locate(VolumeId volume) override { return locator_.locate(volume); }
  bool places_alike(const FilerPath& /*folder*/) override { return true; }

  Result<std::vector<Assignment>> assign(const FilerPath& /*path*/, std::chrono::seconds /*ttl*/,
                                         int /*count*/) override {
    ++drawn_;
    const FileId id{VolumeId{drawn_ % 4 == 0 ? 2U : 1U}, NeedleId{drawn_}};
    return std::vector<Assignment>{{.id = id, .name = id.str(), .location = {{"a", 1}}}};
  }

  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override {
    if (!request.target.starts_with("/1,")) return volumes_.send(request);
    ++stalls;
    clock.advance(request.stall_limit);
    return Error{Errc::kUnavailable, "no progress"};
  }

  FakeClock clock;
  int stalls = 0;

 private:
  testing::TwoReplicas locator_;
  testing::FakeVolumes volumes_;
  std::uint64_t drawn_ = 0;
};

TEST_CASE_FIXTURE(StallingVolume, "a volume that has stalled an upload to its limit is not tried again") {
  VolumeDirectory directory(*this, {}, clock);
  const auto scratch = *BufferPool::create(kMiB);
  HttpNeedles needles(*this, *scratch, VolumeAccess::kDirect);
  Uploader uploader(*this, directory, needles, {}, 60s, clock);

  for (int upload = 0; upload < 3; ++upload) {
    const auto chunk = uploader.store({}, std::array{as_bytes("bytes")});
    REQUIRE(chunk);
    CHECK(chunk->id.volume == VolumeId{2});
  }
  CHECK(stalls == 1);
}

}  // namespace
}  // namespace sw
