// How clients share a pin budget that is too small for all of them.

#include <doctest/doctest.h>

#include <future>

#include "exporter/refusal.h"
#include "tests/unit/exporter/fixtures.h"

namespace sw::exporter::test {
namespace {

constexpr Duration kForever = 60s;

// Its needles take one page each, and the budget holds 16.
struct Crowd : Rig {
  static std::uint64_t page() { return size_in_pages({0, 1}); }

  Crowd() : Rig(16 * page()) {
    for (unsigned id = 1; id <= 64; ++id) {
      append_file(volume.dat, std::string(page() - std::filesystem::file_size(volume.dat) % page(), '\0'));
      volume.put(id, pattern(100, id));
    }
  }

  // What is granted of `count` needles from `first` on.
  std::vector<Capability> ask(std::uint64_t client, std::uint64_t first, std::uint64_t count = 1, Duration wait = {}) {
    std::vector<ReadRequest> batch;
    for (auto id = first; id < first + count; ++id) batch.push_back({{kVolume, NeedleId{id}, kCookie}});
    std::vector<Capability> granted;
    for (const auto& answer : exporter.prepare(batch, ClientId{client}, kForever, wait)) {
      if (answer) granted.push_back(*answer);
    }
    return granted;
  }

  std::vector<Capability> fill_budget() {
    std::vector<Capability> held;
    for (std::uint64_t id = 1; id <= 16; ++id) held.push_back(ask(raw(kClient), id).at(0));
    return held;
  }

  // Returns once it is in the queue, where it counts as one more client.
  std::future<std::size_t> start_waiting(std::uint64_t client, std::uint64_t id) {
    auto granted = std::async(std::launch::async, [=, this] { return ask(client, id, 1, kForever).size(); });
    REQUIRE(eventually([&] {
      const Advice now = exporter.advice_for(ClientId{99});
      return now.crowded && now.share == 12 * page() / (2 + queued + 1);
    }));
    ++queued;
    return granted;
  }

  std::size_t queued = 0;
};

TEST_CASE_FIXTURE(Crowd, "reading ahead leaves a quarter of the budget for reads that somebody is waiting for") {
  CHECK(ask(1, 1, 32).size() == 12);
  for (std::uint64_t client = 2; client <= 5; ++client) CHECK(ask(client, 32 + client, 8).size() == 1);
  CHECK_FALSE(exporter.advice_for(ClientId{1}).crowded);

  CHECK(ask(6, 50).empty());
  CHECK(exporter.advice_for(ClientId{1}).crowded);
  clock.advance(LeaseTable::kCrowdedFor);
  CHECK_FALSE(exporter.advice_for(ClientId{1}).crowded);
}

TEST_CASE_FIXTURE(Crowd, "a client that had it all gets an equal share once others have come") {
  const auto held = ask(1, 1, 32);
  REQUIRE(ask(2, 33, 8).size() == 1);
  CHECK(exporter.advice_for(ClientId{1}).share < 8 * page());
  for (const Capability& capability : held) release(capability, ClientId{1});
  CHECK(ask(2, 34, 16).size() == 11);
  REQUIRE(ask(1, 13, 16).size() == 1);
  exporter.release_all(ClientId{2});
  CHECK(ask(2, 45, 16).size() == 7);
  CHECK(ask(1, 14, 16).size() == 4);
}

TEST_CASE_FIXTURE(Crowd, "a random read is widened only within the share") {
  const auto part = [&](std::uint64_t id) {
    return prepare({.id = {kVolume, NeedleId{id}, kCookie}, .offset = 5, .length = 1, .may_widen = true})->range.length;
  };
  for (std::uint64_t id = 1; id <= 12; ++id) CHECK(part(id) == 100);
  CHECK(part(13) == 1);
}

TEST_CASE_FIXTURE(Crowd, "those who wait for room get it in order of arrival") {
  const auto held = fill_budget();
  auto first = start_waiting(1, 20);
  auto second = start_waiting(2, 21);

  release(held[0]);
  CHECK(ask(3, 22).empty());
  CHECK(first.get() == 1);
  CHECK(second.wait_for(0s) == std::future_status::timeout);
  release(held[1]);
  CHECK(second.get() == 1);
  CHECK(fabric->peak_pinned() == 16 * page());
}

TEST_CASE_FIXTURE(Crowd, "a waiter that is slow to take its room holds up nobody for whom there is room too") {
  const auto held = fill_budget();
  std::atomic<bool> evicting = false;
  std::atomic<bool> let_go = false;
  fabric->after_revoking = [&] {
    if (!evicting.exchange(true)) let_go.wait(false);
  };
  auto slow = start_waiting(1, 20);
  release(held[0]);
  CHECK(eventually([&] { return evicting.load(); }));

  release(held[1]);
  release(held[2]);
  CHECK(ask(2, 21).size() == 1);
  let_go = true;
  let_go.notify_one();
  CHECK(slow.get() == 1);
  CHECK(fabric->peak_pinned() == 16 * page());
  fabric->after_revoking = nullptr;
}

TEST_CASE_FIXTURE(Crowd, "a wait ends when its time is up, or when no room is changing hands") {
  fill_budget();
  CHECK(ask(1, 20, 1, 1ms).empty());
  CHECK(ask(1, 20, 1, 24h).empty());
}

}  // namespace
}  // namespace sw::exporter::test
