#include "client/chunks/rdma/connection_set.h"

#include <doctest/doctest.h>

#include <future>

#include "tests/unit/rdma/fakes.h"

namespace sw {
namespace {

using fake::kFirstAddress;
using fake::kForever;
using fake::kSecondAddress;
using Scope = FallbackReason::Scope;
using Outcome = std::optional<Scope>;

struct SetRig {
  // Nothing if the right bytes came.
  Outcome fetch(const HostPort& endpoint = kFirstAddress) {
    Buffer buffer = pool->try_take(100).value();
    if (const auto fallback = set.fetch(endpoint, {5000, 7, buffer.size()}, buffer, kForever)) return fallback->scope;
    CHECK(fake::holds(buffer, 5000));
    return std::nullopt;
  }

  // Returns once its READ is posted, on whichever wire.
  std::future<Outcome> start(const HostPort& endpoint = kFirstAddress) {
    const std::size_t before = posts();
    for (fake::Wire& wire : connector.wires) wire.automatic = false;
    auto outcome = std::async(std::launch::async, [this, endpoint] { return fetch(endpoint); });
    REQUIRE(eventually([&] { return posts() > before; }));
    for (fake::Wire& wire : connector.wires) wire.automatic = true;
    return outcome;
  }

  // Two READs share the first wire.
  void overlap() {
    std::array reads{start(), start()};
    connector.wires[0].complete();
    connector.wires[0].complete();
    for (auto& read : reads) CHECK_FALSE(read.get());
  }

  std::size_t posts() const {
    std::size_t count = 0;
    for (const fake::Wire& wire : connector.wires) count += wire.posts;
    return count;
  }

  std::unique_ptr<BufferPool> pool = *BufferPool::create(kMiB);
  fake::Clock clock;
  Env env{clock};
  fake::Connector connector;
  ConnectionSet set{{fake::kServer, rdma::ClientId{5}, 3, kForever}, connector, env};
};

TEST_CASE_FIXTURE(SetRig, "queue pairs are added once reads overlap, and then each read gets its own") {
  REQUIRE_FALSE(set.open({kFirstAddress}));
  for (int round = 0; round < 3; ++round) CHECK_FALSE(fetch());
  CHECK_FALSE(set.can_add_queue_pairs());

  overlap();
  REQUIRE(set.can_add_queue_pairs());
  set.add_queue_pairs(nullptr);
  REQUIRE(connector.connections == 3);
  CHECK(connector.clients == std::set{rdma::ClientId{5}});

  for (fake::Wire& wire : connector.wires) wire.posts = 0;
  std::array reads{start(), start(), start(), start(), start(), start()};
  CHECK_FALSE(set.can_add_queue_pairs());
  for (fake::Wire& wire : std::span(connector.wires).first(3)) {
    CHECK(wire.posts == 2);
    for (std::size_t left = wire.posts; left > 0; --left) wire.complete();
  }
  for (auto& read : reads) CHECK_FALSE(read.get());
}

TEST_CASE_FIXTURE(SetRig, "a further queue pair that can't be had is not asked for again") {
  REQUIRE_FALSE(set.open({kFirstAddress}));
  connector.block(kFirstAddress);
  overlap();
  set.add_queue_pairs(nullptr);
  CHECK(connector.attempts == 2);
  overlap();
  CHECK_FALSE(set.can_add_queue_pairs());
}

TEST_CASE_FIXTURE(SetRig, "every device that leads to an address is used, even beyond the limit on queue pairs") {
  connector.sources = {"192.0.2.8", "192.0.2.9"};
  REQUIRE_FALSE(set.open({kFirstAddress, kSecondAddress}));
  REQUIRE(connector.connections == 4);
  CHECK(connector.routes[1] == rdma::Route{kFirstAddress, "192.0.2.9"});
  CHECK(connector.routes[2] == rdma::Route{kSecondAddress, "192.0.2.8"});

  std::array reads{start(kSecondAddress), start(kSecondAddress)};
  for (fake::Wire& wire : std::span(connector.wires).subspan(2, 2)) {
    REQUIRE(wire.posts == 1);
    wire.complete();
  }
  for (auto& read : reads) CHECK_FALSE(read.get());
}

TEST_CASE_FIXTURE(SetRig, "clients agree on the address for each needle, and use both") {
  ConnectionSet other({fake::kServer, rdma::ClientId{6}, 1, kForever}, connector, env);
  REQUIRE_FALSE(set.open({kFirstAddress, kSecondAddress}));
  REQUIRE_FALSE(other.open({kSecondAddress, kFirstAddress}));
  int on_first = 0;
  for (std::uint64_t needle = 1; needle <= 1000; ++needle) {
    const FileId id{VolumeId{1}, NeedleId{needle}};
    REQUIRE(set.endpoint_for(id) == other.endpoint_for(id));
    on_first += set.endpoint_for(id) == kFirstAddress ? 1 : 0;
  }
  CHECK(std::abs(on_first - 500) < 100);
}

TEST_CASE_FIXTURE(SetRig, "one address that is reached is enough") {
  connector.block(kFirstAddress);
  SUBCASE("one") {
    CHECK_FALSE(set.open({kFirstAddress, kSecondAddress}));
    CHECK(set.endpoints() == std::vector{kSecondAddress});
  }
  SUBCASE("none") {
    connector.block(kSecondAddress);
    CHECK(set.open({kFirstAddress, kSecondAddress}).value().reason.message == "can't connect");
  }
}

TEST_CASE_FIXTURE(SetRig, "a route that fails is given up, and tried again after pauses that double") {
  REQUIRE_FALSE(set.open({kFirstAddress, kSecondAddress}));
  connector.block(kSecondAddress);
  auto read = start(kSecondAddress);
  connector.wires[1].complete(Error{Errc::kTimedOut, "transport retries exceeded"});
  CHECK(read.get() == Scope::kRoute);
  CHECK(connector.wires[1].destroyed);
  CHECK(set.endpoints() == std::vector{kFirstAddress});
  CHECK(fetch(kSecondAddress) == Scope::kRoute);
  CHECK_FALSE(fetch());

  for (const int pauses : {1, 2, 4}) {
    clock.advance(pauses * ConnectionSet::kFirstPause - fake::kBrief);
    CHECK_FALSE(set.can_add_queue_pairs());
    clock.advance(fake::kBrief);
    CHECK(set.can_add_queue_pairs());
    connector.block(kSecondAddress, pauses < 4);
    set.add_queue_pairs(nullptr);
  }
  CHECK(connector.attempts == 2 + 3);
  CHECK_FALSE(fetch(kSecondAddress));
}

TEST_CASE_FIXTURE(SetRig, "a route that fails again as soon as it is back rests for longer") {
  REQUIRE_FALSE(set.open({kFirstAddress, kSecondAddress}));
  for (const int pauses : {1, 2}) {
    connector.wires[connector.connections - 1].disconnect();
    CHECK_FALSE(set.fault());
    clock.advance(pauses * ConnectionSet::kFirstPause - fake::kBrief);
    CHECK_FALSE(set.can_add_queue_pairs());
    clock.advance(fake::kBrief);
    REQUIRE(set.can_add_queue_pairs());
    set.add_queue_pairs(nullptr);
  }
}

TEST_CASE_FIXTURE(SetRig, "the whole set is unfit once its last route fails, or any key is revoked") {
  REQUIRE_FALSE(set.open({kFirstAddress, kSecondAddress}));
  SUBCASE("the last route") {
    connector.wires[0].disconnect();
    CHECK_FALSE(set.fault());
    connector.wires[1].disconnect();
  }
  SUBCASE("a key") {
    auto read = start();
    connector.wires[0].complete(Error{Errc::kDenied, "remote access error"});
    CHECK(read.get() == Scope::kConnection);
  }
  CHECK(set.fault().value().scope == Scope::kConnection);
}

}  // namespace
}  // namespace sw
