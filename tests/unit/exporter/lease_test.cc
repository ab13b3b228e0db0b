#include <doctest/doctest.h>

#include <random>
#include <thread>

#include "common/base/mapping.h"
#include "exporter/pin_budget.h"
#include "exporter/refusal.h"
#include "tests/unit/exporter/fixtures.h"

namespace sw::exporter::test {
namespace {

// Room for two of its needles, whatever the page size.
struct TightRig : Rig {
  static std::uint64_t page() { return size_in_pages({0, 1}); }

  TightRig() : Rig(10 * page()) {
    for (unsigned id = 1; id <= 8; ++id) volume.put(id, payload(id));
  }
  static std::string payload(unsigned id) { return pattern(4 * page() - 1, id); }
};

TEST_CASE("leases on one range share a region, which is kept for a minute after the last") {
  TightRig rig;
  const auto first = *rig.prepare(1);
  const auto second = *rig.prepare(1);
  CHECK(first.grant.remote == second.grant.remote);
  CHECK(first.grant.lease != second.grant.lease);
  rig.release(first);
  rig.wait(5s);
  rig.release(second);
  rig.wait(1min - 1ms);
  CHECK(rig.fabric->read(first).has_value());
  rig.wait(1ms);
  CHECK_FALSE(rig.fabric->read(first));
}

TEST_CASE("with the budget leased out the answer is busy, until a lease ends") {
  TightRig rig;
  const auto first = *rig.prepare(1);
  const auto second = *rig.prepare(ReadRequest{{Rig::kVolume, NeedleId{2}, kCookie}}, ClientId{8});
  rig.release(first, ClientId{8});
  rig.clock.advance(Rig::kLease + Rig::kReadTimeout - 1ms);
  REQUIRE(rig.prepare(3).failed_with(refusal::kBusy));

  SUBCASE("by release") {
    rig.release(first);
    rig.release(first);
  }
  SUBCASE("by disconnection") {
    rig.exporter.release_all(kClient);
  }
  SUBCASE("by time, one READ timeout late") {
    rig.clock.advance(1ms);
  }
  CHECK(rig.fetch(3) == TightRig::payload(3));
  CHECK_FALSE(rig.fabric->read(first));
  CHECK(rig.fabric->read(second) == TightRig::payload(2));
}

TEST_CASE("the region that has gone longest without a lease makes room") {
  TightRig rig;
  const auto first = *rig.prepare(1);
  const auto second = *rig.prepare(2);
  rig.release(second);
  rig.release(first);
  REQUIRE(rig.prepare(3).ok());
  CHECK(rig.fabric->read(first).has_value());
  CHECK_FALSE(rig.fabric->read(second));
}

TEST_CASE("the device's limit on regions holds") {
  TightRig rig;
  rig.fabric->region_limit = 1;
  const auto held = *rig.prepare(1, 0, 1);
  CHECK(rig.prepare(1, 1, 1).failed_with(refusal::kBusy));
  rig.release(held);
  CHECK(rig.prepare(1, 1, 1).ok());
  CHECK(rig.fabric->regions() == 1);
}

TEST_CASE("a range beyond the whole budget is too large, and evicts nothing") {
  TightRig rig;
  rig.volume.put(9, pattern(11 * TightRig::page()));
  REQUIRE(rig.fetch(1) == TightRig::payload(1));
  CHECK(rig.prepare(9).failed_with(refusal::kTooLarge));
  CHECK(rig.fabric->regions() == 1);
}

TEST_CASE("a failed registration gives its room back") {
  TightRig rig;
  rig.fabric->while_exposing = [] { return Error{refusal::kBusy, "no room on the device"}; };
  for (int attempt = 0; attempt < 3; ++attempt) CHECK(rig.fetch(1) == "no room on the device");
  rig.fabric->while_exposing = nullptr;
  CHECK(rig.prepare(1).ok());
  CHECK(rig.prepare(2).ok());
}

TEST_CASE("two registrations of one range at once leave one region") {
  TightRig rig;
  bool overtaken = false;
  rig.fabric->while_exposing = [&] {
    if (!std::exchange(overtaken, true)) CHECK(rig.prepare(1).ok());
    return Status();
  };
  CHECK(rig.fabric->read(*rig.prepare(1)) == TightRig::payload(1));
  CHECK(rig.fabric->regions() == 1);
  CHECK(rig.prepare(2).ok());
}

TEST_CASE("the number of leases is bounded, for each machine and in all") {
  Rig rig;
  rig.volume.put(1, "data");
  const auto dat = ReadOnlyFile::open(rig.volume.dat);
  LeaseTable table(rig.clock, kMiB, 1s);
  const RegionName name{.length = 1, .fabric = rig.fabric};
  const auto take_all = [&](std::string_view machine) {
    std::size_t granted = 0;
    // Changing its id does not help a client.
    while (granted <= LeaseTable::kMaxLeases &&
           table.grant(name, *dat, {.client = ClientId{granted % 3}, .machine = machine})) {
      ++granted;
    }
    return granted;
  };
  CHECK(take_all("a") == LeaseTable::kMaxLeasesPerMachine);
  CHECK(table.grant(name, *dat, {.machine = "a"}).error().message.ends_with("hand some back"));
  for (const char* machine : {"b", "c", "d"}) CHECK(take_all(machine) == LeaseTable::kMaxLeasesPerMachine);
  CHECK(table.grant(name, *dat, {.machine = "e"}).error().message == "busy: too many leases");
  rig.clock.advance(1s);
  CHECK(table.grant(name, *dat, {.machine = "a"}));
}

TEST_CASE("a client that hands nothing back can't keep the whole budget from another") {
  constexpr std::uint64_t kPage = 4096;
  constexpr std::uint64_t kPages = 16;
  constexpr ClientId kOther{8};
  Rig rig;
  rig.volume.put(1, pattern(4 * kPages * kPage));
  const auto dat = ReadOnlyFile::open(rig.volume.dat);
  LeaseTable table(rig.clock, kPages * kPage, 1s);
  std::uint64_t pages = 0;
  const auto take = [&](ClientId client) {
    return table.grant({.offset = kPage * pages++, .length = 1, .fabric = rig.fabric}, *dat, {client});
  };
  for (std::uint64_t held = 0; held < kPages; ++held) REQUIRE(take(kClient));
  CHECK_FALSE(take(kOther));

  rig.clock.advance(1s);
  for (std::uint64_t held = 0; held <= kPages / 4 * 3; ++held) REQUIRE(take(kClient));
  CHECK(take(kClient).error().message.starts_with("busy: this client holds most of the pin budget"));
  CHECK(take(kOther));
}

TEST_CASE("threads that stream through a small budget get the right bytes and stay inside it") {
  TightRig rig;
  std::vector<std::string> payloads;
  for (unsigned id = 1; id <= 8; ++id) payloads.push_back(TightRig::payload(id));
  std::atomic<int> right = 0;
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (unsigned seed = 0; seed < 4; ++seed) {
      threads.emplace_back([&, seed] {
        std::mt19937 random(seed);
        for (int i = 0; i < 500; ++i) {
          const std::size_t index = random() % payloads.size();
          const std::string bytes = rig.fetch(index + 1);
          if (!bytes.starts_with("busy")) ++(bytes == payloads[index] ? right : wrong);
          if (i % 50 == 0) rig.exporter.check_files_and_leases();
        }
      });
    }
  }
  CHECK(right > 0);
  CHECK(wrong == 0);
  CHECK(rig.fabric->peak_pinned() <= 10 * TightRig::page());
}

TEST_CASE("each key is for the fabric that was asked for, and dies with that one alone") {
  TightRig rig;
  const auto other = std::make_shared<FakeFabric>();
  other->address.host = "198.51.100.1";
  rig.exporter.attach(other);
  CHECK(*rig.exporter.endpoints() == std::vector{rig.fabric->address, other->address});
  const ReadRequest there{.id = {Rig::kVolume, NeedleId{1}, kCookie}, .rdma_ip = other->address.host};
  const auto first = *rig.prepare(1);
  const auto second = *rig.prepare(there);
  CHECK(other->read(second) == TightRig::payload(1));
  CHECK(rig.prepare(2).failed_with(refusal::kBusy));

  rig.exporter.detach(*other);
  CHECK(other->regions() == 0);
  CHECK(rig.fabric->read(first) == TightRig::payload(1));
  CHECK(rig.fabric->read(*rig.prepare(there)) == TightRig::payload(1));
  CHECK(rig.prepare(2).ok());
}

TEST_CASE("a fabric that is lost during a registration keeps no region") {
  TightRig rig;
  rig.fabric->while_exposing = [&] {
    rig.exporter.detach(*rig.fabric);
    return Status();
  };
  CHECK(rig.prepare(1).failed_with(refusal::kBusy));
  CHECK(rig.fabric->regions() == 0);
}

TEST_CASE("a sweep judges a bounded number of regions, and each gets its turn") {
  constexpr std::size_t kRegions = LeaseTable::kMaxJudgedPerSweep * 3 / 2;
  Rig rig;
  rig.fabric->region_limit = kRegions;
  rig.volume.put(1, pattern(kRegions));
  for (std::size_t offset = 0; offset < kRegions; ++offset) rig.release(*rig.prepare(1, offset, 1));
  rig.wait();
  rig.volume.remove(1);
  rig.wait();
  CHECK(rig.fabric->regions() == kRegions - LeaseTable::kMaxJudgedPerSweep);
  rig.wait();
  CHECK(rig.fabric->regions() == 0);
}

TEST_CASE("the pin budget is a quarter of memory, or what was asked for, within memlock") {
  CHECK(PinBudget::choose({}, 8 * kGiB, {}).bytes == 2 * kGiB);
  CHECK(PinBudget::choose(3 * kGiB, 8 * kGiB, {}).bytes == 3 * kGiB);
  CHECK_FALSE(PinBudget::choose(kMiB, 8 * kGiB, 8 * kMiB).cut_by_memlock);
  const auto cut = PinBudget::choose({}, 8 * kGiB, 8 * kMiB);
  CHECK(cut.bytes == 7 * kMiB);
  CHECK(cut.cut_by_memlock);
  CHECK(PinBudget::choose({}, 8 * kGiB, 64 * kKiB).bytes < kMinPinBudget);
}

}  // namespace
}  // namespace sw::exporter::test
