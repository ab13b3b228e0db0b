#include "exporter/control_plane.h"

#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/server_builder.h>

#include <map>

#include "common/base/log.h"
#include "common/rdma/ports.h"
#include "exporter/admission_acceptor.h"
#include "exporter/call_limit.h"
#include "exporter/refusal.h"
#include "proto/volume_server.grpc.pb.h"

namespace sw::exporter {
namespace {

namespace pb = volume_server_pb;
using namespace std::chrono_literals;

constexpr int kMaxReads = 256;
constexpr int kMaxReleases = 4096;
constexpr int kMaxMessageLength = 256 * 1024;
// Those that wait for room must leave threads for those that hand it back.
constexpr int kMaxCalls = 2 * LeaseTable::kMaxWaiting;
constexpr Duration kMaxBatchTime = 1s;
constexpr auto kShutdownGrace = 200ms;
constexpr int kMaxCallsPerConnection = 1024;
constexpr auto kMaxHandshakeTime = 20s;
// Longer than the daemon keeps a connection that it does not use.
constexpr auto kMaxIdleTime = 15min;

pb::RdmaRefusal to_message(Errc code) {
  switch (code) {
    case refusal::kDisabled:
      return pb::RDMA_REFUSAL_DISABLED;
    case refusal::kVolumeNotRegistered:
      return pb::RDMA_REFUSAL_VOLUME_NOT_REGISTERED;
    case refusal::kNotFound:
      return pb::RDMA_REFUSAL_NOT_FOUND;
    case refusal::kExpired:
      return pb::RDMA_REFUSAL_EXPIRED;
    case refusal::kGzip:
      return pb::RDMA_REFUSAL_GZIP;
    case refusal::kManifest:
      return pb::RDMA_REFUSAL_MANIFEST;
    case refusal::kOutOfRange:
      return pb::RDMA_REFUSAL_OUT_OF_RANGE;
    case refusal::kCorrupt:
      return pb::RDMA_REFUSAL_CORRUPT;
    case refusal::kTooLarge:
      return pb::RDMA_REFUSAL_TOO_LARGE;
    case refusal::kUnauthorised:
      return pb::RDMA_REFUSAL_UNAUTHORISED;
    default:
      return pb::RDMA_REFUSAL_BUSY;
  }
}

void to_message(const Result<Capability>& answer, pb::PrepareRdmaReadResponse& reply) {
  reply.set_ok(answer.ok());
  if (!answer) {
    reply.set_refusal(to_message(answer.error().code));
    reply.set_reason(answer.error().message);
    return;
  }
  reply.set_rdma_ip(answer->endpoint.host);
  reply.set_rdma_port(answer->endpoint.port);
  reply.set_remote_addr(answer->grant.remote.address);
  reply.set_rkey(answer->grant.remote.key);
  reply.set_offset(answer->range.offset);
  reply.set_length(answer->range.length);
  reply.set_needle_length(answer->needle_length);
  reply.set_crc(answer->crc);
  reply.set_block_sums(answer->block_sums);
  reply.set_lease_id(raw(answer->grant.lease));
  reply.set_lease_ms(static_cast<std::uint32_t>(answer->lease / 1ms));
}

ReadRequest from_message(const pb::PrepareRdmaReadRequest& read) {
  return {FileId{VolumeId{read.volume_id()}, NeedleId{read.needle_id()}, Cookie{read.cookie()}}, read.offset(),
          read.length(), read.may_widen(), read.rdma_ip()};
}

// gRPC names a peer like "ipv4:10.0.0.7:41234" or "ipv6:%5Bfd00::7%5D:41234".
std::string machine_of(const grpc::ServerContext& context) {
  std::string host = context.peer();
  host = host.substr(0, host.rfind(':')).substr(host.find(':') + 1);
  if (host.starts_with("%5B")) host = host.substr(3, host.rfind('%') - 3);
  const auto canonical = canonical_address(host);
  return canonical ? *canonical : host;
}

class Service final : public pb::VolumeServer::Service {
 public:
  explicit Service(ControlPlane::Parts parts)
      : exporter_(parts.exporter),
        keyring_(parts.keyring),
        recorder_(parts.recorder),
        check_volumes_(std::move(parts.check_volumes)) {}

  grpc::Status GetRdmaEndpoint(grpc::ServerContext* /*context*/, const pb::GetRdmaEndpointRequest* request,
                               pb::GetRdmaEndpointResponse* reply) override {
    const auto endpoints = exporter_.endpoints();
    reply->set_ok(endpoints.ok());
    if (!endpoints) {
      reply->set_reason(endpoints.error().message);
      return {};
    }
    reply->set_rdma_ip(endpoints->front().host);
    reply->set_rdma_port(endpoints->front().port);
    for (const HostPort& endpoint : *endpoints) {
      pb::RdmaEndpoint& listed = *reply->add_endpoints();
      listed.set_rdma_ip(endpoint.host);
      listed.set_rdma_port(endpoint.port);
    }
    if (request->describe()) describe(*reply);
    return {};
  }

  grpc::Status PrepareRdmaRead(grpc::ServerContext* context, const pb::PrepareRdmaReadRequest* request,
                               pb::PrepareRdmaReadResponse* reply) override {
    to_message(prepare(*context, {request}, ClientId{request->client_id()}, {}).front(), *reply);
    return {};
  }

  grpc::Status PrepareRdmaReadBatch(grpc::ServerContext* context, const pb::PrepareRdmaReadBatchRequest* request,
                                    pb::PrepareRdmaReadBatchResponse* reply) override {
    if (request->reads_size() > kMaxReads) return too_many(*context, "reads", kMaxReads);
    const ClientId client{request->client_id()};
    if (auto status = release(*context, client, request->release_lease_ids()); !status.ok()) return status;
    const Reads reads(request->reads().pointer_begin(), request->reads().pointer_end());
    const Duration wait = request->wait_ms() * 1ms;
    for (const auto& answer : prepare(*context, reads, client, wait)) to_message(answer, *reply->add_reads());

    const Advice advice = exporter_.advice_for(client);
    reply->set_share_bytes(advice.share);
    reply->set_crowded(advice.crowded);
    if (const auto endpoints = exporter_.endpoints()) reply->set_endpoint_count(endpoints->size());
    return {};
  }

  grpc::Status ReleaseRdmaLeases(grpc::ServerContext* context, const pb::ReleaseRdmaLeasesRequest* request,
                                 pb::ReleaseRdmaLeasesResponse* /*reply*/) override {
    return release(*context, ClientId{request->client_id()}, request->lease_ids());
  }

 private:
  using Reads = std::vector<const pb::PrepareRdmaReadRequest*>;

  // A client learns nothing about our paths.
  void describe(pb::GetRdmaEndpointResponse& reply) const {
    reply.set_version(SW_VERSION);
    if (!check_volumes_()) {
      reply.set_trouble(
          "the exporter can't read its volumes or reach its volume server; run `sw-rdma-ctl doctor` there");
    }
    for (pb::RdmaEndpoint& listed : *reply.mutable_endpoints()) {
      const rdma::Port port = rdma::port_with(listed.rdma_ip()).value_or(rdma::Port());
      listed.set_link_type(port.link_type);
      listed.set_mtu(port.mtu);
    }
  }

  grpc::Status too_many(const grpc::ServerContext& context, std::string_view what, int max) {
    const std::string why = fmt::format("too many {}; send at most {} in one call", what, max);
    exporter_.accounts().count_refusal("malformed");
    recorder_.record(refusal_record(telemetry::Outcome::kMalformed, machine_of(context), "", why));
    return {grpc::INVALID_ARGUMENT, why};
  }

  // A read without a valid token touches no volume, so its answer tells nothing of what exists.
  std::vector<Result<Capability>> prepare(const grpc::ServerContext& context, const Reads& reads, ClientId client,
                                          Duration wait_for_room) {
    const auto security = keyring_.current();
    const auto now = std::chrono::system_clock::now();
    std::vector<ReadRequest> allowed;
    std::map<std::size_t, Error> denied;
    for (std::size_t at = 0; at < reads.size(); ++at) {
      ReadRequest read = from_message(*reads[at]);
      const Status token = security->read_key ? security->read_key->check(reads[at]->token(), read.id, now) : Status();
      if (token) {
        allowed.push_back(std::move(read));
      } else {
        denied.emplace(at, token.error());
        const Instant moment = system_clock().now();
        exporter_.accounts().count(machine_of(context), {}, false, {.failed = true, .began = moment, .ended = moment},
                                   &token.error());
        recorder_.record(refusal_record(telemetry::Outcome::kUnauthorised, machine_of(context), without_cookie(read.id),
                                        token.error().message));
      }
    }
    auto answers = grant(context, allowed, client, wait_for_room);
    for (const auto& [at, why] : denied) answers.emplace(answers.begin() + static_cast<std::ptrdiff_t>(at), why);
    return answers;
  }

  std::vector<Result<Capability>> grant(const grpc::ServerContext& context, const std::vector<ReadRequest>& reads,
                                        ClientId client, Duration wait_for_room) {
    if (context.IsCancelled()) return {reads.size(), Error{refusal::kBusy, "the call was cancelled"}};
    const Duration timeout =
        std::min<Duration>(kMaxBatchTime, (context.deadline() - std::chrono::system_clock::now()) / 2);
    auto answers = exporter_.prepare(reads, client, timeout, std::min(wait_for_room, timeout), machine_of(context));
    for (std::size_t at = 0; at < answers.size(); ++at) {
      if (!answers[at].failed_with(refusal::kOutOfRange)) continue;
      recorder_.record(refusal_record(telemetry::Outcome::kMalformed, machine_of(context), without_cookie(reads[at].id),
                                      answers[at].error().message));
    }
    if (context.IsCancelled()) {
      // The client will never learn of these leases, so it could not hand them back.
      for (const auto& answer : answers) {
        if (answer) exporter_.release(client, {&answer->grant.lease, 1});
      }
    }
    return answers;
  }

  grpc::Status release(const grpc::ServerContext& context, ClientId client,
                       const google::protobuf::RepeatedField<std::uint64_t>& ids) {
    if (ids.size() > kMaxReleases) return too_many(context, "lease ids", kMaxReleases);
    std::vector<LeaseId> leases;
    std::ranges::transform(ids, std::back_inserter(leases), [](std::uint64_t id) { return LeaseId{id}; });
    exporter_.release(client, leases);
    return {};
  }

  Exporter& exporter_;
  const Keyring& keyring_;
  telemetry::Recorder& recorder_;
  const std::function<Status()> check_volumes_;
};

class GrpcControlPlane final : public ControlPlane {
 public:
  explicit GrpcControlPlane(Parts parts) : service_(std::move(parts)) {}

  ~GrpcControlPlane() override {
    admission_acceptor_.reset();
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  Status listen(const HostPort& address, const Admission& admission,
                const std::shared_ptr<grpc::ServerCredentials>& credentials) {
    SW_ASSIGN(admission_acceptor_, AdmissionAcceptor::bind(address, admission));
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, static_cast<int>(kMaxHandshakeTime / 1ms));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, static_cast<int>(kMaxIdleTime / 1ms));
    builder.SetMaxReceiveMessageSize(kMaxMessageLength);
    std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
    interceptors.push_back(std::make_unique<CallLimit>(kMaxCalls));
    builder.experimental().SetInterceptorCreators(std::move(interceptors));
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
    builder.RegisterService(&service_);
    server_ = builder.BuildAndStart();
    if (!server_) return fail(Errc::kIo, "gRPC can't serve {}; --log-level debug shows why", address);
    admission_acceptor_->start([this](UniqueFd socket) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{.fd = socket.release()};
      acceptor_->HandleNewConnection(&connection);
    });
    return {};
  }

 private:
  Service service_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<AdmissionAcceptor> admission_acceptor_;
};

}  // namespace

Result<std::unique_ptr<ControlPlane>> ControlPlane::start(const HostPort& address, const Admission& admission,
                                                          Parts parts) {
  gpr_set_log_function([](gpr_log_func_args* entry) { log::debug("gRPC: {}", entry->message); });
  const auto credentials = parts.keyring.server_credentials();
  auto plane = std::make_unique<GrpcControlPlane>(std::move(parts));
  SW_TRY(plane->listen(address, admission, credentials));
  return plane;
}

telemetry::TransferRecord refusal_record(telemetry::Outcome outcome, std::string_view client, std::string needle,
                                         std::string why) {
  return {.path = std::move(needle),
          .client = std::string(client),
          .outcome = outcome,
          .error = std::move(why),
          .ended = system_clock().wall_time()};
}

}  // namespace sw::exporter
