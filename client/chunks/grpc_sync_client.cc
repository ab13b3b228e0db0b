#include "client/chunks/grpc_sync_client.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <map>

#include "common/base/log.h"
#include "common/base/mutex.h"
#include "common/security/grpc_channel.h"
#include "proto/volume_sync.pb.h"

namespace sw {
namespace {

constexpr Duration kSyncConnectTimeout = std::chrono::seconds(1);
constexpr Duration kSyncTimeout = std::chrono::minutes(2);
constexpr int kMaxReconnectMilliseconds = 10'000;
constexpr std::uint32_t kAnyRevision = UINT32_MAX;

bool connects(grpc::Channel& channel, Duration timeout) {
  const auto deadline = std::chrono::system_clock::now() + timeout;
  grpc_connectivity_state state = channel.GetState(true);
  while (state != GRPC_CHANNEL_READY && state != GRPC_CHANNEL_TRANSIENT_FAILURE &&
         channel.WaitForStateChange(state, deadline)) {
    state = channel.GetState(true);
  }
  return state == GRPC_CHANNEL_READY;
}

class GrpcSyncClient final : public SyncClient {
 public:
  explicit GrpcSyncClient(const GrpcKeyring& keyring) : keyring_(keyring) {}

  bool is_usable(const HostPort& address) override {
    const Server known = server_at(address);
    if (known.state == State::kUsable || known.state == State::kRefused) return known.state == State::kUsable;
    const bool first = known.state == State::kUntried;
    const bool connected =
        first ? connects(*known.channel, kSyncConnectTimeout) : known.channel->GetState(true) == GRPC_CHANNEL_READY;
    // Before any upload relies on it. No volume has the number 0.
    const auto trial = connected ? start(address, VolumeId{})->wait_for(kSyncConnectTimeout) : std::nullopt;
    const bool answers = trial && trial->failed_with(Errc::kNotFound);
    const MutexLock lock(mutex_);
    State& state = servers_[address].state;
    if (first && !answers && state != State::kUnreachable && state != State::kUsable) {
      log::info("cannot use the volume server's gRPC port {}, so it syncs its disk at each upload, which is slower",
                address);
      if (state == State::kUntried) state = State::kUnreachable;
    }
    if (answers && state != State::kRefused) state = State::kUsable;
    return state == State::kUsable;
  }

  std::unique_ptr<Call> start(const HostPort& address, VolumeId volume) override {
    return std::make_unique<CopyCall>(*this, address, volume);
  }

 private:
  // kUntried --> kUnreachable --> kUsable --> kRefused, and each step can be left out.
  enum class State { kUntried, kUnreachable, kUsable, kRefused };

  struct Server {
    State state = State::kUntried;
    std::shared_ptr<grpc::Channel> channel;
  };

  class CopyCall final : public Call {
   public:
    CopyCall(GrpcSyncClient& client, HostPort address, VolumeId volume)
        : client_(client), address_(std::move(address)), stub_(client.server_at(address_).channel) {
      volume_sync_pb::CopyFileRequest request;
      request.set_volume_id(raw(volume));
      request.set_ext(".dat");
      request.set_compaction_revision(kAnyRevision);
      request.set_stop_offset(1);  // so that the stream has one message, and passes for a unary call
      context_.set_deadline(std::chrono::system_clock::now() + kSyncTimeout);
      reader_ = stub_.PrepareUnaryCall(&context_, "/volume_server_pb.VolumeServer/CopyFile", request, &queue_);
      reader_->StartCall();
      reader_->Finish(&reply_, &status_, this);
    }

    ~CopyCall() override {
      context_.TryCancel();
      queue_.Shutdown();
      while (queue_.Next(&tag_, &ok_)) {
      }
    }

    std::optional<Status> wait_for(Duration timeout) override {
      const auto deadline = std::chrono::system_clock::now() + timeout;
      if (queue_.AsyncNext(&tag_, &ok_, deadline) == grpc::CompletionQueue::TIMEOUT) return std::nullopt;
      return status_.ok() ? Status() : client_.note_failure(address_, status_);
    }

   private:
    GrpcSyncClient& client_;
    const HostPort address_;
    grpc::TemplatedGenericStub<volume_sync_pb::CopyFileRequest, volume_sync_pb::CopyFileResponse> stub_;
    grpc::CompletionQueue queue_;
    grpc::ClientContext context_;
    volume_sync_pb::CopyFileResponse reply_;
    grpc::Status status_;
    std::unique_ptr<grpc::ClientAsyncResponseReader<volume_sync_pb::CopyFileResponse>> reader_;
    void* tag_ = nullptr;
    bool ok_ = false;
  };

  Server server_at(const HostPort& address) {
    const MutexLock lock(mutex_);
    Server& server = servers_[address];
    if (!server.channel) {
      grpc::ChannelArguments arguments;
      arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
      arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxReconnectMilliseconds);
      server.channel = open_grpc_channel(keyring_, address, arguments);
    }
    return server;
  }

  Error note_failure(const HostPort& address, const grpc::Status& status) {
    using enum grpc::StatusCode;
    const std::string what = fmt::format("{} did not sync a volume: {}", address, status.error_message());
    // The Go server gives no code with it.
    if (status.error_code() == NOT_FOUND || status.error_message().starts_with("not found volume")) {
      return {Errc::kNotFound, what};
    }
    const MutexLock lock(mutex_);
    Server& server = servers_[address];
    server.channel.reset();  // it would go on failing calls until its own next attempt to connect
    const grpc::StatusCode code = status.error_code();
    if (code != PERMISSION_DENIED && code != UNAUTHENTICATED && code != UNIMPLEMENTED)
      return {Errc::kUnavailable, what};
    server.state = State::kRefused;
    return fail(Errc::kIo, "{}; later uploads will be synced one by one, as --fsync-uploads does from the start", what);
  }

  const GrpcKeyring& keyring_;
  Mutex mutex_;
  std::map<HostPort, Server> servers_ SW_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<SyncClient> make_grpc_sync_client(const GrpcKeyring& keyring) {
  return std::make_unique<GrpcSyncClient>(keyring);
}

}  // namespace sw
