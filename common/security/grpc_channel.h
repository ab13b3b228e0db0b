#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/channel_arguments.h>

#include <memory>

#include "common/base/host_port.h"
#include "common/security/grpc_keyring.h"

namespace sw {

// A channel under the cluster's TLS, if any, that goes through no proxy and connects when first used. It also turns
// Abseil's deadlock detection off, and keeps gRPC running, for the rest of the process. Safe from any thread.
std::shared_ptr<grpc::Channel> open_grpc_channel(const GrpcKeyring& keyring, const HostPort& address,
                                                 grpc::ChannelArguments arguments);

}  // namespace sw
