// The client against a real gRPC server, which gives the answers that a sound exporter can't be made to.

#include "daemon/transport/rdma/control_client.h"

#include <doctest/doctest.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include "proto/volume_server.grpc.pb.h"
#include "tests/unit/rdma/fakes.h"

namespace sw {
namespace {

namespace wire = volume_server_pb;

// Set the fields only while no call is under way.
class ScriptedExporter : public wire::VolumeServer::Service {
 public:
  grpc::Status status;
  wire::GetRdmaEndpointResponse endpoints;
  wire::PrepareRdmaReadBatchResponse batch;
  std::unique_ptr<ControlClient> client;

  ScriptedExporter() {
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    client = make_control_client(HostPort{"127.0.0.1", static_cast<std::uint16_t>(port)});
  }

  Result<PreparedBatch> prepare_one() const {
    return client->prepare({}, std::array{PrepareRequest{}}, {}, fake::kForever);
  }

  bool endpoints_fail_with(std::string_view words) const {
    const auto found = client->endpoints(fake::kForever);
    return !found && found.error().message.find(words) != std::string::npos;
  }

 private:
  grpc::Status GetRdmaEndpoint(grpc::ServerContext* /*context*/, const wire::GetRdmaEndpointRequest* /*request*/,
                               wire::GetRdmaEndpointResponse* reply) override {
    *reply = endpoints;
    return status;
  }

  grpc::Status PrepareRdmaReadBatch(grpc::ServerContext* /*context*/,
                                    const wire::PrepareRdmaReadBatchRequest* /*request*/,
                                    wire::PrepareRdmaReadBatchResponse* reply) override {
    *reply = batch;
    return status;
  }

  std::unique_ptr<grpc::Server> server_;
};

TEST_CASE_FIXTURE(ScriptedExporter, "each refusal keeps its meaning, and one from a later release means busy") {
  const std::map<int, Refusal> meanings = {{wire::RDMA_REFUSAL_EXPIRED, Refusal::kExpired},
                                           {wire::RDMA_REFUSAL_MANIFEST, Refusal::kManifest},
                                           {wire::RDMA_REFUSAL_OUT_OF_RANGE, Refusal::kOutOfRange},
                                           {wire::RDMA_REFUSAL_CORRUPT, Refusal::kCorrupt},
                                           {wire::RdmaRefusal_MAX + 1, Refusal::kBusy}};
  auto& answer = *batch.add_reads();
  for (const auto& [number, meaning] : meanings) {
    answer.set_refusal(static_cast<wire::RdmaRefusal>(number));
    const auto prepared = prepare_one();
    REQUIRE(prepared);
    CHECK(std::get<Refusal>(prepared->answers.at(0)) == meaning);
  }
}

TEST_CASE_FIXTURE(ScriptedExporter, "a server that is no exporter is named as such") {
  endpoints.set_ok(true);
  endpoints.set_rdma_ip("192.0.2.1");
  endpoints.set_rdma_port(65536 + 18515);
  CHECK(endpoints_fail_with("is not sw-rdma-volume: it names no RDMA address"));
  CHECK(prepare_one().failed_with(Errc::kUnavailable));
  status = {grpc::StatusCode::UNIMPLEMENTED, ""};
  CHECK(endpoints_fail_with("is not sw-rdma-volume: it lacks the RDMA methods"));
}

TEST_CASE_FIXTURE(ScriptedExporter, "an exporter's own failure is passed on, and the next call works") {
  status = {grpc::StatusCode::INTERNAL, "out of order"};
  CHECK(endpoints_fail_with("failed: out of order"));
  status = {};
  batch.add_reads();
  CHECK(prepare_one().ok());
}

}  // namespace
}  // namespace sw
