#include "daemon/transport/rdma/control_channel.h"

#include <grpcpp/create_channel.h>

#include "common/security/grpc_credentials.h"

namespace sw {

std::shared_ptr<grpc::Channel> open_control_channel(const HostPort& address, grpc::ChannelArguments arguments) {
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  return grpc::CreateCustomChannel("dns:///" + address.str(), channel_credentials(), arguments);
}

}  // namespace sw
