#include "client/chunks/rdma/server_path.h"

#include <doctest/doctest.h>

#include <future>
#include <limits>

#include "client/chunks/rdma/capability_cache.h"
#include "tests/unit/rdma/exporter_rig.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
using fake::kBrief;
using fake::kForever;
using fake::Rig;
using fake::whole;

TEST_CASE_FIXTURE(Rig, "a stream makes one control call for each window, and hands every lease back") {
  for (std::uint64_t number = 1; number <= 512; ++number) REQUIRE(stream(number, 512) == "ok");
  CHECK(exporter->prepares == 16);
  CHECK(exporter->granted == 512);
  CHECK(exporter->released == 480);

  path->maintain();
  clock.advance(ServerPath::kIdleAfter);
  path->maintain();
  CHECK(eventually([&] { return exporter->released == 512; }));
}

TEST_CASE_FIXTURE(Rig, "a stream keeps the leases ahead of it through a slow READ") {
  REQUIRE(stream(1, 16) == "ok");
  fake::Wire& wire = connector.wires[0];
  wire.automatic = false;
  auto slow = start(2);
  REQUIRE(wire.wait_for_posts(2));
  path->maintain();
  clock.advance(ServerPath::kIdleAfter);
  path->maintain();
  CHECK(eventually([&] { return exporter->released > 0; }));
  CHECK(exporter->released == 1);
  wire.complete();
  CHECK(slow.get() == "ok");
}

TEST_CASE_FIXTURE(Rig, "reads that a call under way will cover wait for it") {
  std::promise<void> gate;
  exporter->before_prepare = [opened = gate.get_future().share()] {
    opened.wait();
    return Status();
  };
  std::vector<std::future<std::string>> reads;
  for (std::uint64_t number = 1; number <= 16; ++number) {
    reads.push_back(std::async(std::launch::async, [this, number] { return stream(number, 16); }));
    REQUIRE(eventually([&] { return exporter->prepares > 0; }));
  }
  gate.set_value();
  for (auto& outcome : reads) CHECK(outcome.get() == "ok");
  CHECK(exporter->prepares == 1);
  CHECK(exporter->probes == 1);
}

TEST_CASE_FIXTURE(Rig, "random reads reuse a widened capability for three quarters of its lease") {
  exporter->before_prepare = [&] {
    clock.advance(5s);
    return Status();
  };
  CHECK(read_part(1, {100, 10}) == "ok");
  clock.advance(2s);
  CHECK(read_part(1, {1990, 10}) == "ok");
  CHECK(exporter->prepares == 1);
  clock.advance(500ms);
  CHECK(read_part(1, {100, 10}) == "ok");
  CHECK(exporter->prepares == 2);
}

TEST_CASE_FIXTURE(Rig, "a refusal costs one read and no more") {
  const std::pair<Refusal, const char*> cases[] = {
      {Refusal::kGzip, "gzip"},
      {Refusal::kManifest, "manifest"},
      {Refusal::kVolumeNotRegistered, "volume not registered"},
      {Refusal::kNotFound, "needle not found"},
      {Refusal::kExpired, "needle expired"},
      {Refusal::kOutOfRange, "out of range"},
      {Refusal::kCorrupt, "corrupt needle"},
      {Refusal::kBusy, "busy"},
      {Refusal::kTooLarge, "too large"},
  };
  for (const auto& refused : cases) {
    exporter->edit = [&](const FileId& id, PrepareAnswer& answer) {
      if (id == whole(1).id) answer = refused.first;
    };
    CHECK(read(1) == refused.second);
    clock.advance(CapabilityCache::kRefusalLifetime);
    CHECK(read(2) == "ok");
  }
  CHECK(connector.connections == 1);
}

TEST_CASE_FIXTURE(Rig, "a needle that a batch did not reach is asked for again") {
  exporter->edit = [&](const FileId& id, PrepareAnswer& answer) {
    if (exporter->prepares == 1 && id != whole(1).id) answer = Refusal::kBusy;
  };
  for (std::uint64_t number = 1; number <= 4; ++number) CHECK(stream(number, 4) == "ok");
  CHECK(exporter->prepares == 2);
}

TEST_CASE_FIXTURE(Rig, "no READ is posted under a capability that does not fit") {
  constexpr std::uint64_t kHuge = std::numeric_limits<std::uint64_t>::max();
  const std::pair<std::function<void(Capability&)>, const char*> cases[] = {
      {[](Capability& granted) { --granted.remote.length; }, "bad capability"},
      {[](Capability& granted) { ++granted.offset; }, "bad capability"},
      {[](Capability& granted) { granted.offset = kHuge; }, "bad capability"},
      {[](Capability& granted) { granted.remote.length = kHuge; }, "bad capability"},
      {[](Capability& granted) { granted.remote.length = 0; }, "bad capability"},
      {[](Capability& granted) { ++granted.remote.length; }, "bad capability"},
      {[](Capability& granted) { granted.remote.length = granted.needle_length = kHuge / 2; }, "bad capability"},
      {[](Capability& granted) { granted.remote.address = kHuge - 5; }, "bad capability"},
      {[](Capability& granted) { granted.lease_time = 0s; }, "lease too short"},
      {[](Capability& granted) { ++granted.needle_length; }, "clipped needle"},
  };
  for (const auto& spoilt : cases) {
    exporter->edit = [&](const FileId&, PrepareAnswer& answer) { spoilt.first(std::get<Capability>(answer)); };
    CHECK(read(1) == spoilt.second);
  }
  CHECK(connector.wires[0].posts == 0);
}

TEST_CASE_FIXTURE(Rig, "a bad CRC fails the read and spends the capability") {
  exporter->edit = [&](const FileId&, PrepareAnswer& answer) {
    if (exporter->prepares == 1) ++std::get<Capability>(answer).crc;
  };
  CHECK(read(1) == "bad CRC");
  CHECK(read(1) == "ok");
  CHECK(exporter->released == 1);
  CHECK(connector.connections == 1);
}

TEST_CASE_FIXTURE(Rig, "a stale key fails its own read; those flushed with it are retried on a new connection") {
  fake::Wire& first = connector.wires[0];
  first.automatic = false;
  auto culprit = start(1);
  REQUIRE(first.wait_for_posts(1));
  auto bystander = start(2);
  REQUIRE(first.wait_for_posts(2));
  first.complete(Error{Errc::kDenied, "remote access error"});

  CHECK(culprit.get() == "remote access error");
  CHECK(bystander.get() == "ok");
  CHECK(read(1) == "ok");
  CHECK(connector.clients.size() == 2);
  CHECK(exporter->prepares == 4);
  CHECK(eventually([&] { return first.destroyed.load(); }));
}

TEST_CASE_FIXTURE(Rig, "READs go to the address in the capability") {
  CHECK(read(1) == "ok");
  exporter->listen_at({{"192.0.2.1", 18517}});
  CHECK(read(2) == "ok");
  CHECK(connector.wires[0].posts == 1);
  CHECK(connector.wires[1].posts == 1);
}

TEST_CASE_FIXTURE(Rig, "with no exporter, reads make no calls, and a probe brings RDMA back") {
  std::atomic<bool> running = false;
  exporter->before_endpoint = [&] { return running ? Status() : Error{Errc::kUnavailable, "start it"}; };
  for (int round = 0; round < 10; ++round) {
    CHECK(read(1) == "no exporter");
    path->maintain();
  }
  CHECK(exporter->probes == 1);
  CHECK(exporter->prepares == 0);
  CHECK(path->connect().error().message == "no exporter: start it");

  running = true;
  clock.advance(ServerPath::kMaxProbePause);
  CHECK(recovers());
}

TEST_CASE_FIXTURE(Rig, "a failed control call opens the breaker and keeps the connection") {
  std::atomic<bool> frozen = false;
  exporter->before_prepare =
      exporter->before_endpoint = [&] { return frozen ? Error{Errc::kTimedOut, "late"} : Status(); };
  CHECK(read(1) == "ok");
  frozen = true;
  CHECK(read(2) == "exporter timed out");
  CHECK(read(3) == "exporter timed out");
  CHECK(exporter->prepares == 2);
  CHECK_FALSE(path->connect());

  frozen = false;
  clock.advance(ServerPath::kMaxProbePause);
  CHECK(recovers());
  CHECK(connector.connections == 1);
}

TEST_CASE_FIXTURE(Rig, "a connection that dies while idle is replaced before a read meets it") {
  CHECK(read(1) == "ok");
  connector.wires[0].disconnect();
  path->maintain();
  CHECK(eventually([&] { return connector.connections == 2; }));
  CHECK(recovers());
  CHECK(connector.wires[0].posts == 1);
}

TEST_CASE("reads wait for a slow set-up only until the connect timeout") {
  Rig rig(kBrief);
  std::promise<void> gate;
  rig.exporter->before_endpoint = [opened = gate.get_future().share()] {
    opened.wait();
    return Status();
  };
  CHECK(rig.read(1) == "connecting");
  CHECK(rig.read(2) == "connecting");
  gate.set_value();
  CHECK(rig.recovers());
  CHECK(rig.exporter->probes == 1);
}

TEST_CASE("a READ that completes after its timeout touches no buffer that is in use again") {
  Rig rig(kForever, kBrief);
  fake::Wire& stalled = rig.connector.wires[0];
  stalled.automatic = false;
  stalled.flushes = false;

  // At the last moment at which a device could, with every byte that the pool will give in use.
  std::vector<Buffer> in_use;
  stalled.on_destroy = [&] {
    while (auto buffer = rig.pool->try_take(BufferPool::kGranule)) {
      std::ranges::fill(in_use.emplace_back(*std::move(buffer)).bytes(), std::byte{0});
    }
    stalled.complete();
  };
  CHECK(rig.read(1) == "READ timed out");
  REQUIRE(eventually([&] { return stalled.destroyed.load(); }));
  CHECK(in_use.size() == rig.pool->capacity() / BufferPool::kGranule - 1);
  CHECK(std::ranges::all_of(in_use, [](const Buffer& buffer) {
    return std::ranges::all_of(buffer.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
  }));
  in_use.clear();
  CHECK(rig.recovers());
  CHECK(eventually([&] { return rig.pool->used() == 0; }));
}

TEST_CASE_FIXTURE(Rig, "a needle that is stored again under its file id is asked for again") {
  const auto read_with = [&](std::int64_t stamp) {
    return read({.server = fake::kServer, .wanted = {whole(1).id, {5, 5}, stamp}});
  };
  CHECK(read_with(1) == "ok");
  CHECK(read_with(1) == "ok");
  CHECK(exporter->prepares == 1);
  CHECK(read_with(2) == "ok");
  CHECK(exporter->prepares == 2);
}

TEST_CASE("a path whose READs keep timing out is rested, though some succeed") {
  Rig rig(kForever, kBrief);
  for (std::size_t wire = 0; wire < 2; ++wire) {
    REQUIRE(rig.path->connect());
    CHECK(rig.read(1) == "ok");
    rig.connector.wires.at(wire).automatic = false;
    CHECK(rig.read(2) == "READ timed out");
  }
  rig.path->maintain();
  CHECK(rig.read(3) == "reconnecting");
  CHECK(rig.exporter->probes == 2);

  rig.clock.advance(ServerPath::kFirstPause);
  CHECK(rig.recovers());
  CHECK(eventually([&] { return rig.pool->used() == 0; }));
}

}  // namespace
}  // namespace sw
