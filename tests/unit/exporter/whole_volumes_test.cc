// --rdma.scope=volume

#include <doctest/doctest.h>

#include <future>

#include "common/base/interrupt.h"
#include "exporter/refusal.h"
#include "tests/unit/exporter/fixtures.h"

namespace sw::exporter::test {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kBudget = 4 * kMiB;

struct VolumeRig : Rig {
  VolumeRig() : Rig(kBudget, true, Scope::kVolume) {}

  // Asks until the needle is served from its volume's region.
  Capability whole(std::uint64_t id, VolumeId in = kVolume) {
    Capability granted;
    REQUIRE(eventually([&] {
      granted = *prepare(ReadRequest{{in, NeedleId{id}, kCookie}});
      release(granted);
      return granted.grant.lease == kNoLease;
    }));
    return granted;
  }

  bool by_needle(std::uint64_t id, const std::string& payload, VolumeId in = kVolume) {
    const Capability granted = *prepare(ReadRequest{{in, NeedleId{id}, kCookie}});
    const bool right = granted.grant.lease != kNoLease && fabric->read(granted) == payload;
    release(granted);
    return right;
  }

  VolumeId add_volume(std::uint32_t id, const std::string& payload) {
    VolumeWriter(data / std::to_string(id)).put(1, payload);
    server.mounted[VolumeId{id}] = {};
    return VolumeId{id};
  }
};

TEST_CASE_FIXTURE(VolumeRig, "a volume's needles share one key, and are still checked one by one") {
  volume.put(1, "first");
  volume.put(2, "second");
  volume.put(3, "zipped", {.flags = 1});
  const Capability first = whole(1);
  const Capability second = *prepare(2);
  CHECK(first.grant.remote.key == second.grant.remote.key);
  CHECK(fabric->read(first) == "first");
  CHECK(fabric->read(second) == "second");
  CHECK(fetch(2, 1, 3) == "eco");
  const auto widened = *prepare({.id = {kVolume, NeedleId{2}, kCookie}, .offset = 1, .length = 3, .may_widen = true});
  CHECK(widened.range == ByteRange{0, 6});
  CHECK(fabric->read(widened) == "second");

  CHECK(fetch(3) == "gzip");
  CHECK(prepare(ReadRequest{{kVolume, NeedleId{1}, Cookie{1}}}).failed_with(refusal::kNotFound));
  volume.remove(1);
  CHECK(fetch(1) == "not found");
}

TEST_CASE_FIXTURE(VolumeRig, "growth is served by needle until it is worth a region, and old keys go on working") {
  volume.put(1, pattern(1000));
  const Capability old = whole(1);
  volume.put(2, "small");
  CHECK(by_needle(2, "small"));
  volume.put(3, pattern(1000, 3));
  const Capability grown = whole(3);
  CHECK(fabric->read(grown) == pattern(1000, 3));
  CHECK(grown.grant.remote.key != old.grant.remote.key);
  CHECK(prepare(2)->grant.remote.key == grown.grant.remote.key);
  CHECK(fabric->read(old) == pattern(1000));
}

TEST_CASE_FIXTURE(VolumeRig, "a volume that does not fit is served by needle, until another has gone unused") {
  volume.put(1, pattern(3 * kMiB));
  const VolumeId second = add_volume(2, pattern(kMiB / 2));
  const Capability first = whole(1);
  CHECK(by_needle(1, pattern(kMiB / 2), second));

  wait(kLease + kReadTimeout + LeaseTable::kKeepUnleased - 1ms);
  CHECK(fabric->read(first).has_value());
  wait(1ms);
  CHECK_FALSE(fabric->read(first).has_value());
  CHECK(fabric->read(whole(1, second)) == pattern(kMiB / 2));
  CHECK(fabric->peak_pinned() <= kBudget);
}

TEST_CASE_FIXTURE(VolumeRig, "where the device pages on demand, a volume that does not fit pins nothing") {
  fabric->paging = true;
  volume.put(1, pattern(2 * kBudget));
  CHECK(fabric->read(whole(1)) == pattern(2 * kBudget));
  CHECK(fabric->peak_pinned() == 0);
}

TEST_CASE_FIXTURE(VolumeRig, "a volume is pinned only once leased needles have left its room") {
  for (unsigned id = 1; id <= 2; ++id) volume.put(id, pattern(3 * kMiB, id));
  const Capability leased = *prepare(1);
  const VolumeId second = add_volume(2, pattern(2 * kMiB));
  const ReadRequest request{{second, NeedleId{1}, kCookie}};
  CHECK_FALSE(exporter.prepare({&request, 1}, kClient, 0s).at(0).ok());
  CHECK(fabric->read(leased).has_value());

  release(leased);
  CHECK(eventually([&] { return prepare(request).ok(); }));
  CHECK(fabric->peak_pinned() <= kBudget);
}

TEST_CASE_FIXTURE(VolumeRig, "a changed volume loses its key, and gets a fresh one") {
  volume.put(1, "garbage");
  volume.put(2, "keeper");
  const Capability stale = whole(2);
  const VolumeWriter compacted(data / "1", {.revision = 1});
  compacted.put(2, "keeper");
  server.mounted[kVolume].revision = 1;
  wait();
  CHECK(fabric->regions() == 0);
  CHECK(eventually([&] { return open_files() == 0; }));
  const Capability fresh = whole(2);
  CHECK(fabric->read(fresh) == "keeper");
  CHECK_FALSE(fabric->read(stale));

  exporter.detach(*fabric);
  CHECK(fabric->regions() == 0);
}

TEST_CASE_FIXTURE(VolumeRig, "reads go by needle during a long registration, which a revocation ends") {
  volume.put(1, "data");
  std::promise<void> ended;
  fabric->while_exposing = [&] {
    if (current_interrupt().stop_possible() && !interruptible_sleep(60s)) ended.set_value();
    return Status();
  };
  CHECK(by_needle(1, "data"));
  fs::remove(volume.dat);
  wait();
  CHECK(ended.get_future().wait_for(60s) == std::future_status::ready);
  CHECK(eventually([&] { return open_files() == 0; }));
  CHECK(fabric->regions() == 0);
}

TEST_CASE_FIXTURE(VolumeRig, "a registration that fails gives its room back, and is tried again later") {
  volume.put(1, pattern(3 * kMiB));
  std::atomic<int> attempts = 0;
  fabric->while_exposing = [&] {
    const bool in_background = current_interrupt().stop_possible();
    return in_background && ++attempts == 1 ? Error{refusal::kBusy, "no room on the device"} : Status();
  };
  CHECK(eventually([&] { return fetch(1) == pattern(3 * kMiB); }));
  CHECK(by_needle(1, pattern(3 * kMiB)));
  CHECK(attempts == 1);
  clock.advance(WholeVolumes::kRetryAfter);
  CHECK(eventually([&] { return prepare(1).ok(); }));
  CHECK(attempts == 2);
  CHECK(fabric->peak_pinned() <= kBudget);
}

}  // namespace
}  // namespace sw::exporter::test
