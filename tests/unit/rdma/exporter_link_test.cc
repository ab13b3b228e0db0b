// How keys follow an exporter's addresses, and its advice about the pin budget.

#include <doctest/doctest.h>

#include "client/chunks/rdma/connection_set.h"
#include "tests/unit/rdma/exporter_rig.h"

namespace sw {
namespace {

using fake::kFirstAddress;
using fake::kSecondAddress;
using fake::Rig;

struct TwoAddresses : Rig {
  TwoAddresses() {
    exporter->listen_at({kFirstAddress, kSecondAddress});
    REQUIRE(path->connect());
    REQUIRE(connector.connections == 2);
  }

  bool reads_parts() const {
    bool right = true;
    for (std::uint64_t number = 1; number <= 16; ++number) right &= read_part(number, {5, 10}) == "ok";
    return right;
  }
};

// Reads new needles until one has gone over this wire.
bool comes_to_use(const Rig& rig, const fake::Wire& wire) {
  std::uint64_t number = 1000;
  return eventually([&] {
    rig.path->maintain();
    return rig.read(++number) == "ok" && wire.posts > 0;
  });
}

TEST_CASE("a path adds queue pairs by itself") {
  Rig rig(fake::kForever, fake::kForever, 2);
  fake::Wire& first = rig.connector.wires[0];
  first.automatic = false;
  // Reads that choose their queue pair at the same instant may each find it idle.
  std::array<std::future<std::string>, 2> reads;
  for (std::size_t started = 0; auto& read : reads) {
    read = rig.start(++started);
    REQUIRE(first.wait_for_posts(started));
  }
  rig.path->maintain();
  CHECK(eventually([&] { return rig.connector.connections == 2; }));
  for (int left = 2; left > 0; --left) first.complete();
  for (auto& read : reads) CHECK(read.get() == "ok");
}

TEST_CASE_FIXTURE(TwoAddresses, "one control call prepares a stream on both addresses") {
  for (std::uint64_t number = 1; number <= 32; ++number) CHECK(stream(number, 32) == "ok");
  CHECK(exporter->prepares == 1);
  CHECK(connector.wires[0].posts > 0);
  CHECK(connector.wires[1].posts > 0);
}

TEST_CASE_FIXTURE(TwoAddresses, "when one route fails, its reads get new keys for the other") {
  REQUIRE(stream(1, 32) == "ok");
  connector.wires[1].refuses_posts = true;
  for (std::uint64_t number = 2; number <= 32; ++number) CHECK(stream(number, 32) == "ok");
  CHECK(exporter->prepares == 2);
  CHECK(connector.connections == 2);

  clock.advance(ConnectionSet::kFirstPause);
  CHECK(comes_to_use(*this, connector.wires[2]));
  CHECK(connector.routes[2].peer == kSecondAddress);
  CHECK(connector.clients.size() == 1);
}

TEST_CASE_FIXTURE(TwoAddresses, "keys for an address that was lost are not used when it is back") {
  REQUIRE(reads_parts());
  const int on_second = static_cast<int>(connector.wires[1].posts);
  REQUIRE(on_second > 0);

  connector.wires[1].disconnect();
  path->maintain();
  clock.advance(ConnectionSet::kFirstPause);
  REQUIRE(comes_to_use(*this, connector.wires[2]));

  exporter->prepares = 0;
  CHECK(reads_parts());
  CHECK(exporter->prepares == on_second);
}

TEST_CASE_FIXTURE(Rig, "an address that the exporter gains is taken into use") {
  REQUIRE(read(1) == "ok");
  exporter->listen_at({kFirstAddress, kSecondAddress});
  CHECK(comes_to_use(*this, connector.wires[1]));
  CHECK(connector.routes[1].peer == kSecondAddress);
  CHECK(connector.clients.size() == 1);
}

TEST_CASE_FIXTURE(Rig, "reads beyond the share wait for earlier ones to end") {
  exporter->share = 4;
  REQUIRE(read(1000) == "ok");
  fake::Wire& wire = connector.wires[0];
  wire.automatic = false;
  wire.posts = 0;

  std::array reads{start(1), start(2), start(3), start(4), start(5), start(6), start(7), start(8), start(9), start(10)};
  REQUIRE(wire.wait_for_posts(4));
  std::this_thread::sleep_for(10 * fake::kBrief);  // time for a fifth, if it were not held back
  for (std::size_t done = 0; done < reads.size() && wire.wait_for_posts(done + 1); ++done) wire.complete();
  for (auto& outcome : reads) CHECK(outcome.get() == "ok");
  CHECK(wire.max_outstanding == 4);
}

TEST_CASE_FIXTURE(Rig, "leases beyond a share that has shrunk go back with the next call") {
  for (std::uint64_t number = 1; number <= 10; ++number) REQUIRE(read_part(number, {5, 10}) == "ok");
  exporter->share = 3;
  REQUIRE(read_part(11, {5, 10}) == "ok");
  CHECK(exporter->released == 0);
  REQUIRE(read(12) == "ok");
  CHECK(exporter->granted - exporter->released == 3);
}

TEST_CASE_FIXTURE(Rig, "a crowded exporter gets each lease back as soon as it is used up") {
  exporter->crowded = true;
  REQUIRE(stream(1, 4) == "ok");
  CHECK(eventually([&] { return exporter->released == 1; }));
  CHECK(exporter->granted == 4);
}

TEST_CASE_FIXTURE(Rig, "keys to a whole volume take nothing from the share, and are not handed back") {
  exporter->share = 1;
  exporter->edit = [](const FileId&, PrepareAnswer& answer) { std::get<Capability>(answer).lease = kNoLease; };
  for (int round = 0; round < 2; ++round) {
    for (std::uint64_t number = 1; number <= 8; ++number) CHECK(read_part(number, {5, 10}) == "ok");
  }
  CHECK(read(9) == "ok");
  CHECK(read(10) == "ok");
  CHECK(exporter->prepares == 10);
  CHECK(exporter->released == 0);
}

}  // namespace
}  // namespace sw
