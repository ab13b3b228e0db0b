// TCP on IPv4, for programs that talk only to the benchmark's own servers.
#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw {

inline Result<sockaddr_in> socket_address(std::string_view text) {
  SW_ASSIGN(const HostPort parsed, HostPort::parse(text));
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(parsed.port)};
  if (::inet_pton(AF_INET, parsed.host.c_str(), &address.sin_addr) != 1)
    return fail(Errc::kInvalid, "{} is not an IPv4 address", parsed.host);
  return address;
}

inline void send_without_delay(const UniqueFd& socket) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

inline Result<UniqueFd> connect_to(const sockaddr_in& address) {
  UniqueFd socket(::socket(AF_INET, SOCK_STREAM, 0));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return system_error("cannot connect", errno);
  send_without_delay(socket);
  return socket;
}

}  // namespace sw
