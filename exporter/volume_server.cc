#include "exporter/volume_server.h"

#include "common/security/grpc_channel.h"
#include "exporter/signing_check.h"
#include "proto/volume_server.grpc.pb.h"

namespace sw::exporter {
namespace {

namespace pb = volume_server_pb;

// Under the 2 s that a client waits by default, so that it hears "busy" for a slow volume.
constexpr auto kTimeout = std::chrono::milliseconds(1500);
constexpr int kReconnectMs = 250;

std::shared_ptr<grpc::Channel> channel_to(const GrpcKeyring& keyring, const HostPort& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kReconnectMs);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kReconnectMs);
  return open_grpc_channel(keyring, address, arguments);
}

class GrpcVolumeServer final : public VolumeServer {
 public:
  GrpcVolumeServer(const GrpcKeyring& keyring, const HostPort& address, const HostPort& http_address)
      : address_(address),
        stub_(pb::VolumeServer::NewStub(channel_to(keyring, address))),
        signing_(keyring, http_address) {}

  Result<MountedVolume> status_of(VolumeId id) override {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kTimeout);
    pb::ReadVolumeFileStatusRequest request;
    request.set_volume_id(raw(id));
    pb::ReadVolumeFileStatusResponse reply;
    const grpc::Status status = stub_->ReadVolumeFileStatus(&context, request, &reply);

    if (status.ok()) {
      SW_TRY(signing_.check());
      return MountedVolume{reply.collection(), static_cast<std::uint16_t>(reply.compaction_revision())};
    }
    if (status.error_message().find("not found volume") != std::string::npos) {
      return Error{Errc::kNotFound, "it is not mounted"};
    }
    return fail(status.error_code() == grpc::DEADLINE_EXCEEDED ? Errc::kTimedOut : Errc::kUnavailable,
                "the volume server does not answer at {} ({}); start it, or check --ip, --port, --volume.grpc.port and "
                "--security",
                address_, status.error_message());
  }

 private:
  const HostPort address_;
  const std::unique_ptr<pb::VolumeServer::Stub> stub_;
  SigningCheck signing_;
};

}  // namespace

std::unique_ptr<VolumeServer> volume_server_at(const GrpcKeyring& keyring, const HostPort& grpc_address,
                                               const HostPort& http_address) {
  return std::make_unique<GrpcVolumeServer>(keyring, grpc_address, http_address);
}

}  // namespace sw::exporter
