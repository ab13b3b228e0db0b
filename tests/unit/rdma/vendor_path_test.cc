// A ServerPath to a volume server that grants keys itself.

#include <doctest/doctest.h>

#include "client/chunks/rdma/server_path.h"
#include "common/seaweed/checksum.h"
#include "tests/unit/rdma/fakes.h"

namespace sw {
namespace {

using fake::kForever;

std::uint64_t address_of(const FileId& id) {
  return raw(id.needle) * kGiB;
}

// Absent at first. Once running, it refuses every needle as gzip, which shows that it was asked.
struct LateExporter final : ControlClient {
  std::atomic<Errc> absence = Errc::kUnavailable;
  std::atomic<bool> running = false;

  Result<std::vector<HostPort>> endpoints(Duration /*timeout*/) override {
    if (!running) return Error{absence, "start it"};
    return std::vector<HostPort>{{"192.0.2.1", 18516}};
  }
  Result<PreparedBatch> prepare(rdma::ClientId /*client*/, std::span<const PrepareRequest> requests,
                                std::span<const LeaseId> /*finished*/, Duration /*timeout*/) override {
    return PreparedBatch{std::vector<PrepareAnswer>(requests.size(), Refusal::kGzip)};
  }
  Status release(rdma::ClientId /*client*/, std::span<const LeaseId> /*finished*/, Duration /*timeout*/) override {
    return {};
  }
};

// Its gRPC and HTTP ports. Set the plain fields only while no call is under way.
struct VolumeServer final : ChecksumSource {
  std::uint64_t needle_length = 2000;
  bool stock = false;
  Status binding;
  Status serving_ranges;
  std::function<void(const FileId&, Result<VendorAnswer>&)> edit_answer = [](auto&, auto&) {};
  std::function<void(StoredNeedle&)> edit_needle = [](StoredNeedle&) {};

  HostPort asked_at;
  std::atomic<int> questions = 0;
  std::atomic<int> prepares = 0;
  std::atomic<std::uint64_t> http_bytes = 0;

  struct Client final : VendorClient {
    explicit Client(VolumeServer& to) : server(to) {}
    Result<VendorAnswer> prepare(FileId id, std::uint64_t length, Duration /*timeout*/) override {
      ++server.prepares;
      Result<VendorAnswer> answer = VendorGrant{{"192.0.2.1", 18516}, {address_of(id), 7, length}};
      server.edit_answer(id, answer);
      return answer;
    }
    VolumeServer& server;
  };

  Result<std::unique_ptr<VendorClient>> bind(const HostPort& address) {
    asked_at = address;
    ++questions;
    SW_TRY(binding);
    if (stock) return nullptr;
    return std::make_unique<Client>(*this);
  }

  Result<StoredNeedle> describe(const HostPort& /*server*/, FileId id, Duration /*timeout*/) override {
    StoredNeedle needle{needle_length, crc32c(fake::remote_bytes(address_of(id), needle_length))};
    edit_needle(needle);
    return needle;
  }

  Status read_range(const HostPort& /*server*/, FileId id, std::uint64_t offset, MutableBytes out) override {
    SW_TRY(serving_ranges);
    http_bytes += out.size();
    std::ranges::copy(fake::remote_bytes(address_of(id) + offset, out.size()), out.begin());
    return {};
  }

  void edit_grants(const std::function<void(VendorGrant&)>& edit) {
    edit_answer = [edit](const FileId&, Result<VendorAnswer>& answer) { edit(std::get<VendorGrant>(*answer)); };
  }
};

struct VendorRig {
  VendorRig() {
    auto control = std::make_unique<LateExporter>();
    exporter = control.get();
    const auto bind = [this](const HostPort& address, Duration) { return server.bind(address); };
    path = std::make_shared<ServerPath>(fake::kServer, std::move(control),
                                        PathContext{connector, background, env, kForever, kForever, bind});
  }

  // "ok" if the right bytes came, else the reason.
  std::string read(std::uint64_t number, std::optional<ByteRange> part = std::nullopt) {
    const NeedleRange wanted{{VolumeId{1}, NeedleId{number}, Cookie{9}},
                             part.value_or(ByteRange{0, server.needle_length})};
    Buffer buffer = pool->try_take(wanted.range.length).value();
    const Status status = path->read(
        {.server = fake::kServer, .wanted = wanted, .verify = !part, .grpc_port = grpc_port, .checksums = &server},
        buffer);
    if (!status) return status.error().message;
    return fake::holds(buffer, address_of(wanted.id) + wanted.range.offset) ? "ok" : "served other bytes";
  }

  // Runs a probe to its end.
  bool probe() const { return path->connect().ok(); }

  std::unique_ptr<BufferPool> pool = *BufferPool::create(4 * kMiB);
  fake::Clock clock;
  Env env{clock};
  fake::Connector connector;
  VolumeServer server;
  std::optional<std::uint16_t> grpc_port;
  ThreadPool background{"test", 2};
  LateExporter* exporter = nullptr;
  std::shared_ptr<ServerPath> path;
};

TEST_CASE_FIXTURE(VendorRig, "only the first READ is compared with HTTP, and no key is used twice") {
  server.needle_length = kMiB + 5;
  for (int round = 0; round < 3; ++round) CHECK(read(1) == "ok");
  CHECK(server.http_bytes == server.needle_length);
  CHECK(server.prepares == 1 + 3);
  CHECK(server.questions == 1);
  CHECK(connector.clients == std::set{rdma::ClientId{}});
}

TEST_CASE_FIXTURE(VendorRig, "the volume server is asked at the port that the filer gave") {
  server.stock = true;
  CHECK_FALSE(probe());
  CHECK(server.asked_at == HostPort{"volume", 18080});

  server.stock = false;
  grpc_port = 9999;
  CHECK(read(1) == "no exporter");
  CHECK(probe());
  CHECK(server.asked_at == HostPort{"volume", 9999});
  CHECK(read(1) == "ok");
}

TEST_CASE_FIXTURE(VendorRig, "it is asked if the exporter is absent or silent, but not if that has RDMA off") {
  SUBCASE("silent") {
    exporter->absence = Errc::kTimedOut;
    CHECK(read(1) == "ok");
  }
  SUBCASE("off") {
    exporter->absence = Errc::kUnsupported;
    CHECK(read(1) == "RDMA disabled");
    CHECK(server.questions == 0);
  }
}

TEST_CASE_FIXTURE(VendorRig, "what no CRC covers is not READ") {
  CHECK(read(1, ByteRange{0, 100}) == "part of a needle");
  server.edit_needle = [](StoredNeedle& needle) { needle.gzip = true; };
  CHECK(read(1) == "gzip");
  server.edit_needle = [](StoredNeedle& needle) { ++needle.length; };
  CHECK(read(1) == "clipped needle");
  server.edit_needle = [](StoredNeedle& needle) { --needle.length; };
  CHECK(read(1) == "out of range");
  server.edit_needle = [](StoredNeedle&) {};
  server.edit_grants([](VendorGrant& grant) { --grant.remote.length; });
  CHECK(read(1) == "bad capability");
  CHECK(connector.wires[0].posts == 0);
}

TEST_CASE_FIXTURE(VendorRig, "a server whose first READ differs is given up, but an exporter is still found") {
  server.edit_grants([](VendorGrant& grant) { grant.remote.address += 20; });
  CHECK(read(1) == "wrong bytes");
  CHECK_FALSE(probe());
  server.edit_grants([](VendorGrant&) {});
  clock.advance(VendorFinder::kMaxPause);
  CHECK(read(2) == "wrong bytes");
  CHECK_FALSE(probe());
  CHECK(connector.wires[0].posts == 1);
  CHECK(server.questions == 1);

  exporter->running = true;
  CHECK(probe());
  CHECK(read(1) == "gzip");
}

TEST_CASE_FIXTURE(VendorRig, "a READ that can't be compared is not served, and earns no trust") {
  server.serving_ranges = Error{Errc::kCorrupt, "HTTP 500"};
  CHECK(read(1) == "can't be checked");
  CHECK(probe());
  server.serving_ranges = {};
  CHECK(read(1) == "ok");
  CHECK(server.http_bytes == server.needle_length);
}

TEST_CASE_FIXTURE(VendorRig, "wrong bytes from a trusted server are caught, and it is tried again") {
  REQUIRE(read(1) == "ok");
  server.edit_grants([](VendorGrant& grant) { ++grant.remote.address; });
  CHECK(read(2) == "bad CRC");
  SUBCASE("once") {
    server.edit_grants([](VendorGrant&) {});
    CHECK(read(2) == "ok");
    CHECK(server.http_bytes == 2 * server.needle_length);
  }
  SUBCASE("twice") {
    CHECK(read(2) == "wrong bytes");
  }
}

TEST_CASE_FIXTURE(VendorRig, "a damaged needle is not held against its server") {
  server.edit_needle = [](StoredNeedle& needle) { ++needle.crc; };
  CHECK(read(1) == "bad CRC");
  server.edit_needle = [](StoredNeedle&) {};
  CHECK(read(2) == "ok");
}

TEST_CASE_FIXTURE(VendorRig, "a server that is stock or unrecognised is asked once, and an exporter is still found") {
  std::string reason = "no exporter";
  SUBCASE("stock") {
    server.stock = true;
  }
  SUBCASE("unrecognised") {
    server.binding = Error{Errc::kUnsupported, "no such field"};
    reason = "unrecognised server";
  }
  for (int round = 0; round < 3; ++round) {
    CHECK(read(1) == reason);
    clock.advance(VendorFinder::kMaxPause);
    CHECK_FALSE(probe());
  }
  CHECK(server.questions == 1);

  exporter->running = true;
  CHECK(probe());
  CHECK(read(1) == "gzip");
}

TEST_CASE_FIXTURE(VendorRig, "a gRPC port that does not answer is asked ever more rarely") {
  server.binding = Error{Errc::kUnavailable, "closed"};
  CHECK(read(1) == "no exporter");
  for (int step = 0; step < 7; ++step) {
    clock.advance(VendorFinder::kFirstPause);
    CHECK_FALSE(probe());
  }
  CHECK(server.questions == 4);

  server.binding = {};
  clock.advance(VendorFinder::kMaxPause);
  CHECK(probe());
  CHECK(read(1) == "ok");
}

TEST_CASE_FIXTURE(VendorRig, "if the first needle is refused, only a later read leads to another try") {
  server.edit_answer = [](const FileId& id, Result<VendorAnswer>& answer) {
    if (id.needle == NeedleId{1}) answer = VendorRefusal{"erasure-coded"};
  };
  CHECK(read(1) == "refused");
  CHECK(path->connect().error().message.find("erasure-coded") != std::string::npos);
  CHECK(server.prepares == 1);

  CHECK(read(2) == "refused");
  CHECK(probe());
  CHECK(read(2) == "ok");
  CHECK(read(1) == "refused");
  CHECK(read(2) == "ok");
}

TEST_CASE_FIXTURE(VendorRig, "with no needle an offer is enough, and the first read connects") {
  CHECK(probe());
  CHECK(server.prepares == 0);
  CHECK(read(1) == "ok");
}

TEST_CASE_FIXTURE(VendorRig, "a failed call opens the breaker and keeps the connection") {
  REQUIRE(read(1) == "ok");
  std::atomic<bool> frozen = true;
  server.edit_answer = [&](const FileId&, Result<VendorAnswer>& answer) {
    if (frozen) answer = Error{Errc::kTimedOut, "late"};
  };
  CHECK(read(1) == "volume server error");
  CHECK_FALSE(probe());
  const int prepares = server.prepares;
  CHECK(read(1) == "volume server error");
  CHECK(server.prepares == prepares);

  frozen = false;
  CHECK(probe());
  CHECK(read(1) == "ok");
  CHECK(connector.connections == 1);
}

TEST_CASE_FIXTURE(VendorRig, "a server that restarts or moves is bound and compared again") {
  for (int round = 0; round < 2; ++round) REQUIRE(read(1) == "ok");
  SUBCASE("restarts") {
    connector.wires[0].disconnect();
    path->maintain();
    CHECK(probe());
  }
  SUBCASE("moves") {
    server.edit_grants([](VendorGrant& grant) { ++grant.endpoint.port; });
  }
  CHECK(read(1) == "ok");
  CHECK(server.questions == 2);
  CHECK(server.http_bytes == 2 * server.needle_length);
  CHECK(connector.wires[1].posts == 1);
  CHECK(eventually([&] { return connector.wires[0].destroyed.load(); }));
}

}  // namespace
}  // namespace sw
