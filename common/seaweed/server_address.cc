#include "common/seaweed/server_address.h"

#include "common/base/parse.h"

namespace sw {

std::optional<std::uint16_t> offset_port(std::uint16_t port, int offset) {
  const int moved = port + offset;
  if (moved < 1 || moved > 65535) return std::nullopt;
  return static_cast<std::uint16_t>(moved);
}

Result<FilerAddress> FilerAddress::parse(std::string_view text) {
  text = trim(text);
  if (text.find("://") != std::string_view::npos) {
    return fail(Errc::kInvalid, "'{}' is a URL; give the filer's gRPC address, such as HOST:18888", text);
  }
  const auto colon = text.rfind(':');
  if (colon == std::string_view::npos) {
    return fail(Errc::kInvalid, "'{}' has no port; write HOST:PORT with the filer's gRPC port, usually 18888", text);
  }
  const auto dot = text.find('.', colon);
  SW_ASSIGN(const HostPort first, HostPort::parse(text.substr(0, dot)));
  if (dot != std::string_view::npos) {
    SW_ASSIGN(const auto grpc_port, parse_port(text.substr(dot + 1)));
    return FilerAddress{.grpc = {first.host, grpc_port}, .http = first};
  }
  FilerAddress address{.grpc = first};
  if (const auto port = offset_port(first.port, -kGrpcPortOffset)) address.http = HostPort{first.host, *port};
  return address;
}

}  // namespace sw
