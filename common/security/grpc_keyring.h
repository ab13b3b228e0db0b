// gRPC's view of a cluster's Security. As among SeaweedFS's own servers, a peer needs a certificate that the cluster's
// authority has signed, and its host name is not compared with it.
#pragma once

#include <memory>

#include "common/security/security.h"

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace sw {

class GrpcKeyring final : public Keyring {
 public:
  GrpcKeyring();
  ~GrpcKeyring() override;

  // Within a second, every channel and server makes its new connections with these certificates.
  Status adopt(Security security) override;

  // Plain text if TLS is off.
  std::shared_ptr<grpc::ChannelCredentials> channel_credentials() const;
  std::shared_ptr<grpc::ServerCredentials> server_credentials() const;

 private:
  class Provider;

  const std::unique_ptr<Provider> for_channels_;
  const std::unique_ptr<Provider> for_servers_;
};

}  // namespace sw
