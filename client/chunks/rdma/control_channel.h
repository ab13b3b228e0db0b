#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/channel_arguments.h>

#include <memory>

#include "common/base/host_port.h"
#include "common/security/grpc_keyring.h"

namespace sw {

// A channel under the cluster's TLS, if any, that goes through no proxy, shares no connection and repeats no call. It
// connects when first used. One that has failed backs off on a schedule of its own, so replace it.
std::shared_ptr<grpc::Channel> open_control_channel(const GrpcKeyring& keyring, const HostPort& address,
                                                    grpc::ChannelArguments arguments = {});

}  // namespace sw
