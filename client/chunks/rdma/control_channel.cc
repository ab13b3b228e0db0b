#include "client/chunks/rdma/control_channel.h"

#include "common/security/grpc_channel.h"

namespace sw {

std::shared_ptr<grpc::Channel> open_control_channel(const GrpcKeyring& keyring, const HostPort& address,
                                                    grpc::ChannelArguments arguments) {
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  return open_grpc_channel(keyring, address, arguments);
}

}  // namespace sw
