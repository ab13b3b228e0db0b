// A real gRPC server, which gives the answers that a sound exporter can't be made to.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include "client/chunks/rdma/control_client.h"
#include "proto/volume_server.grpc.pb.h"
#include "tests/unit/rdma/fakes.h"

namespace sw::fake {

// Set the fields only while no call is under way.
class ScriptedExporter : public volume_server_pb::VolumeServer::Service {
 public:
  grpc::Status status;
  volume_server_pb::GetRdmaEndpointResponse endpoints;
  volume_server_pb::PrepareRdmaReadBatchResponse batch;
  HostPort address{"127.0.0.1", 0};
  GrpcKeyring keyring;
  std::unique_ptr<ControlClient> client;

  ScriptedExporter() {
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    address.port = static_cast<std::uint16_t>(port);
    client = make_control_client(keyring, address);
  }

  Result<PreparedBatch> prepare_one() const { return client->prepare({}, std::array{PrepareRequest{}}, {}, kForever); }

  bool endpoints_fail_with(std::string_view words) const {
    const auto found = client->endpoints(kForever);
    return !found && found.error().message.find(words) != std::string::npos;
  }

 private:
  grpc::Status GetRdmaEndpoint(grpc::ServerContext* /*context*/,
                               const volume_server_pb::GetRdmaEndpointRequest* /*request*/,
                               volume_server_pb::GetRdmaEndpointResponse* reply) override {
    *reply = endpoints;
    return status;
  }

  grpc::Status PrepareRdmaReadBatch(grpc::ServerContext* /*context*/,
                                    const volume_server_pb::PrepareRdmaReadBatchRequest* /*request*/,
                                    volume_server_pb::PrepareRdmaReadBatchResponse* reply) override {
    *reply = batch;
    return status;
  }

  std::unique_ptr<grpc::Server> server_;
};

}  // namespace sw::fake
