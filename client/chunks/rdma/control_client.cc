#include "client/chunks/rdma/control_client.h"

#include <algorithm>
#include <array>
#include <limits>

#include "client/chunks/rdma/control_channel.h"
#include "common/base/mutex.h"
#include "common/seaweed/checksum.h"
#include "common/security/security.h"
#include "proto/volume_server.grpc.pb.h"

namespace sw {
namespace {

namespace pb = volume_server_pb;

Refusal refusal_from(pb::RdmaRefusal refusal) {
  switch (refusal) {
    case pb::RDMA_REFUSAL_DISABLED:
      return Refusal::kDisabled;
    case pb::RDMA_REFUSAL_VOLUME_NOT_REGISTERED:
      return Refusal::kVolumeNotRegistered;
    case pb::RDMA_REFUSAL_NOT_FOUND:
      return Refusal::kNotFound;
    case pb::RDMA_REFUSAL_EXPIRED:
      return Refusal::kExpired;
    case pb::RDMA_REFUSAL_GZIP:
      return Refusal::kGzip;
    case pb::RDMA_REFUSAL_MANIFEST:
      return Refusal::kManifest;
    case pb::RDMA_REFUSAL_OUT_OF_RANGE:
      return Refusal::kOutOfRange;
    case pb::RDMA_REFUSAL_CORRUPT:
      return Refusal::kCorrupt;
    case pb::RDMA_REFUSAL_TOO_LARGE:
      return Refusal::kTooLarge;
    case pb::RDMA_REFUSAL_UNAUTHORISED:
      return Refusal::kUnauthorised;
    default:
      return Refusal::kBusy;
  }
}

// The port is 0 if the number is none.
HostPort endpoint_from(const std::string& ip, std::uint32_t port) {
  return {ip, static_cast<std::uint16_t>(port <= std::numeric_limits<std::uint16_t>::max() ? port : 0)};
}

PrepareAnswer answer_from(const pb::PrepareRdmaReadResponse& reply) {
  if (!reply.ok()) return refusal_from(reply.refusal());
  return Capability{.endpoint = endpoint_from(reply.rdma_ip(), reply.rdma_port()),
                    .remote = {reply.remote_addr(), reply.rkey(), reply.length()},
                    .offset = reply.offset(),
                    .needle_length = reply.needle_length(),
                    .crc = reply.crc(),
                    .lease = LeaseId{reply.lease_id()},
                    .lease_time = std::chrono::milliseconds(reply.lease_ms()),
                    .block_sums = reply.block_sums().size() <= kMaxBlockSumsText ? reply.block_sums() : ""};
}

// gRPC tells this from a port that nobody listens on only in words.
bool was_hung_up_on(const grpc::Status& status) {
  const std::string text = status.error_message();
  return std::ranges::any_of(std::array{"Socket closed", "reset by peer", "Broken pipe"},
                             [&](const char* words) { return text.find(words) != std::string::npos; });
}

class GrpcControlClient final : public ControlClient {
 public:
  GrpcControlClient(const GrpcKeyring& keyring, Result<HostPort> exporter)
      : keyring_(keyring), exporter_(std::move(exporter)) {}

  Result<std::vector<HostPort>> endpoints(Duration timeout) override {
    SW_ASSIGN(const auto reply, ask_for_endpoints(false, timeout));
    std::vector addresses{endpoint_from(reply.rdma_ip(), reply.rdma_port())};
    for (const pb::RdmaEndpoint& listed : reply.endpoints()) {
      HostPort address = endpoint_from(listed.rdma_ip(), listed.rdma_port());
      if (addresses.size() == kMaxEndpoints || std::ranges::count(addresses, address) > 0) continue;
      addresses.push_back(std::move(address));
    }
    if (std::ranges::any_of(addresses, [](const HostPort& one) { return one.host.empty() || one.port == 0; })) {
      return not_an_exporter("it names no RDMA address");
    }
    return addresses;
  }

  Result<PreparedBatch> prepare(rdma::ClientId client, std::span<const PrepareRequest> requests,
                                std::span<const LeaseId> finished, Duration timeout) override {
    pb::PrepareRdmaReadBatchRequest batch;
    batch.set_client_id(raw(client));
    batch.set_wait_ms(static_cast<std::uint32_t>(timeout / 2 / std::chrono::milliseconds(1)));
    for (const LeaseId lease : finished) batch.add_release_lease_ids(raw(lease));
    for (const auto& [wanted, may_widen, endpoint] : requests) {
      pb::PrepareRdmaReadRequest& read = *batch.add_reads();
      read.set_volume_id(raw(wanted.id.volume));
      read.set_needle_id(raw(wanted.id.needle));
      read.set_cookie(raw(wanted.id.cookie));
      read.set_offset(wanted.range.offset);
      read.set_length(wanted.range.length);
      read.set_may_widen(may_widen);
      read.set_rdma_ip(endpoint.host);
      read.set_token(keyring_.read_token(wanted.id));
    }
    SW_ASSIGN(const auto reply, call(&Stub::PrepareRdmaReadBatch, batch, timeout));
    if (reply.reads_size() != batch.reads_size()) return not_an_exporter("it does not answer each read once");
    PreparedBatch prepared{.crowded = reply.crowded()};
    prepared.answers.reserve(requests.size());
    for (const auto& read : reply.reads()) prepared.answers.push_back(answer_from(read));
    if (reply.share_bytes() != 0) prepared.share = reply.share_bytes();
    if (reply.endpoint_count() != 0) prepared.endpoints = std::min<std::size_t>(reply.endpoint_count(), kMaxEndpoints);
    return prepared;
  }

  Status release(rdma::ClientId client, std::span<const LeaseId> finished, Duration timeout) override {
    pb::ReleaseRdmaLeasesRequest request;
    request.set_client_id(raw(client));
    for (const LeaseId lease : finished) request.add_lease_ids(raw(lease));
    SW_TRY(call(&Stub::ReleaseRdmaLeases, request, timeout));
    return {};
  }

  Result<pb::GetRdmaEndpointResponse> ask_for_endpoints(bool describe, Duration timeout) {
    pb::GetRdmaEndpointRequest request;
    request.set_describe(describe);
    SW_ASSIGN(auto reply, call(&Stub::GetRdmaEndpoint, request, timeout));
    if (!reply.ok()) return fail(Errc::kUnsupported, "the exporter at {} says: {}", *exporter_, reply.reason());
    return reply;
  }

 private:
  using Stub = pb::VolumeServer::Stub;

  template <typename Request, typename Reply>
  Result<Reply> call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*), const Request& request,
                     Duration timeout) {
    SW_TRY(exporter_);
    const std::shared_ptr<Stub> used = stub();
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    Reply reply;
    const grpc::Status status = ((*used).*method)(&context, request, &reply);
    if (status.ok()) return reply;

    const MutexLock lock(mutex_);
    if (stub_ == used) stub_.reset();
    return error_from(status);
  }

  std::shared_ptr<Stub> stub() {
    const MutexLock lock(mutex_);
    if (!stub_) stub_ = pb::VolumeServer::NewStub(open_control_channel(keyring_, *exporter_));
    return stub_;
  }

  Error error_from(const grpc::Status& status) const {
    switch (status.error_code()) {
      case grpc::StatusCode::UNAVAILABLE:
        if (was_hung_up_on(status)) {
          return fail(
              Errc::kUnavailable,
              "{} closed the connection; sw-rdma-volume has stopped, or its log says why it refuses this machine",
              *exporter_);
        }
        return fail(Errc::kUnavailable,
                    "nothing answers at {}; run sw-rdma-volume beside the volume server, or give its address with "
                    "--rdma.exporter",
                    *exporter_);
      case grpc::StatusCode::DEADLINE_EXCEEDED:
        return fail(Errc::kTimedOut, "{} did not answer in time; check sw-rdma-volume and any firewall", *exporter_);
      case grpc::StatusCode::UNIMPLEMENTED:
        return not_an_exporter("it lacks the RDMA methods");
      default:
        return fail(Errc::kIo, "the exporter at {} failed: {}", *exporter_, status.error_message());
    }
  }

  Error not_an_exporter(std::string_view evidence) const {
    return fail(Errc::kUnavailable, "{} is not sw-rdma-volume: {}; give its address with --rdma.exporter", *exporter_,
                evidence);
  }

  const GrpcKeyring& keyring_;
  const Result<HostPort> exporter_;

  Mutex mutex_;
  std::shared_ptr<Stub> stub_ SW_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<ControlClient> make_control_client(const GrpcKeyring& keyring, Result<HostPort> exporter) {
  return std::make_unique<GrpcControlClient>(keyring, std::move(exporter));
}

Result<ExporterDescription> describe_exporter(const GrpcKeyring& keyring, Result<HostPort> exporter, Duration timeout) {
  SW_ASSIGN(const auto reply, GrpcControlClient(keyring, std::move(exporter)).ask_for_endpoints(true, timeout));
  ExporterDescription about{.version = reply.version(), .trouble = reply.trouble()};
  for (const pb::RdmaEndpoint& listed : reply.endpoints()) {
    if (about.ports.size() == ControlClient::kMaxEndpoints) break;
    about.ports.push_back({endpoint_from(listed.rdma_ip(), listed.rdma_port()), listed.link_type(), listed.mtu()});
  }
  return about;
}

}  // namespace sw
