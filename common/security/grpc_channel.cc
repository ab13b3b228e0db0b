#include "common/security/grpc_channel.h"

#include <absl/synchronization/mutex.h>
#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>

#include <mutex>

namespace sw {

std::shared_ptr<grpc::Channel> open_grpc_channel(const GrpcKeyring& keyring, const HostPort& address,
                                                 grpc::ChannelArguments arguments) {
  // Debian's Abseil is a debug build, which otherwise checks every lock of gRPC's against one global graph.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // gRPC is never shut down, since that waits for ever for any thread that it has once failed to start.
  static std::once_flag kept;
  std::call_once(kept, grpc_init);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel("dns:///" + address.str(), keyring.channel_credentials(), arguments);
}

}  // namespace sw
