#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "common/base/host_port.h"
#include "common/base/result.h"

namespace sw {

// SeaweedFS serves gRPC this far above its HTTP port, unless told otherwise.
inline constexpr int kGrpcPortOffset = 10000;

// The exporter's control plane listens this far above its volume server's HTTP port, unless told otherwise.
inline constexpr int kExporterPortOffset = 20000;

// Nothing if the result is not a port.
std::optional<std::uint16_t> offset_port(std::uint16_t port, int offset);

struct FilerAddress {
  HostPort grpc;
  std::optional<HostPort> http;  // absent if only a gRPC port below the offset was given

  // "host:grpc_port", or SeaweedFS's "host:http_port.grpc_port".
  static Result<FilerAddress> parse(std::string_view text);
};

}  // namespace sw
