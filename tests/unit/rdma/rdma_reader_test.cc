#include "client/chunks/rdma/rdma_reader.h"

#include <doctest/doctest.h>

#include "tests/unit/rdma/scripted_exporter.h"

namespace sw {
namespace {

// A reader that has connected to one server, and has been idle for so long that it no longer maintains the path.
struct IdleReader {
  IdleReader() {
    exporter.endpoints.set_ok(true);
    exporter.endpoints.set_rdma_ip(fake::kFirstAddress.host);
    exporter.endpoints.set_rdma_port(fake::kFirstAddress.port);
    auto made = std::make_unique<fake::Connector>();
    connector = made.get();
    const RdmaReaderOptions options{.connect_timeout = fake::kForever,
                                    .read_timeout = fake::kForever,
                                    .queue_pairs = 1,
                                    .exporters = {{fake::kServer, exporter.address}}};
    reader = make_rdma_reader(options, std::move(made), {}, env);
    REQUIRE(reader->connect(fake::kServer).ok());
    clock.advance(std::chrono::minutes(9));
    const std::size_t rounds = connector->device_checks;
    REQUIRE(eventually([&] { return connector->device_checks >= rounds + 2; }));
    REQUIRE_FALSE(wire().destroyed);
  }

  fake::Wire& wire() const { return connector->wires.front(); }

  fake::ScriptedExporter exporter;
  fake::Clock clock;
  Env env{clock};
  fake::Connector* connector = nullptr;
  std::unique_ptr<DirectReader> reader;
};

TEST_CASE_FIXTURE(IdleReader, "a server that is unread for ten minutes loses its connection, and can get another") {
  clock.advance(std::chrono::minutes(2));
  REQUIRE(eventually([&] { return wire().destroyed.load(); }));
  CHECK(reader->connect(fake::kServer).ok());
  CHECK(connector->connections == 2);
}

TEST_CASE_FIXTURE(IdleReader, "an idle connection does not hold up the removal of its device") {
  wire().disconnect();
  connector->unplugged = true;
  CHECK(eventually([&] { return wire().destroyed.load(); }));
}

}  // namespace
}  // namespace sw
