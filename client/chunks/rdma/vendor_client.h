// PrepareRdmaRead on a volume server's own gRPC port, as the vendor's builds offer it. Their field numbers are not
// public, so the server is asked for them by reflection, and no message of proto/volume_server.proto is sent.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/rdma/remote.h"
#include "common/seaweed/file_id.h"
#include "common/security/grpc_keyring.h"

namespace sw {

// Where a needle's first byte is. It comes with no CRC, and may last for any length of time.
struct VendorGrant {
  HostPort endpoint;
  rdma::RemoteRange remote;
};

struct VendorRefusal {
  std::string reason;  // the server's words; may be empty
};

using VendorAnswer = std::variant<VendorGrant, VendorRefusal>;

// Safe from any thread. After a failed call, bind a new one.
class VendorClient {
 public:
  // For any one answer of the server. Stock SeaweedFS describes itself in a tenth of this.
  static constexpr std::uint64_t kMaxAnswerSize = 512 * kKiB;

  virtual ~VendorClient() = default;

  // Asks for the needle's first `length` bytes. An error gives the cause.
  virtual Result<VendorAnswer> prepare(FileId id, std::uint64_t length, Duration timeout) = 0;
};

// Null if the server lacks the method, as stock SeaweedFS does. kUnsupported, with the cause, if it can't be
// understood; any other error may pass. `timeout` bounds all of the calls together.
Result<std::unique_ptr<VendorClient>> bind_vendor_client(const GrpcKeyring& keyring, const HostPort& address,
                                                         Duration timeout);

}  // namespace sw
