// gRPC's view of the current Security. As among SeaweedFS's own servers, a peer needs a certificate that the cluster's
// authority has signed, and its host name is not compared with it.
#pragma once

#include <memory>

#include "common/security/security.h"

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace sw {

// Does adopt_security(). Within a second, every channel and server makes its new connections with these certificates.
Status adopt_security_for_grpc(Security security);

// Plain text if TLS is off.
std::shared_ptr<grpc::ChannelCredentials> channel_credentials();
std::shared_ptr<grpc::ServerCredentials> server_credentials();

}  // namespace sw
