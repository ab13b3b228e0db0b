#pragma once

#include <fmt/core.h>
#include <sys/socket.h>

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace sw {

// A name or IP address, without brackets, and a port.
struct HostPort {
  std::string host;
  std::uint16_t port = 0;

  // "name:80", "10.0.0.6:80" or "[fd00::6]:80". With several colons and no brackets, the last one starts the port.
  static Result<HostPort> parse(std::string_view text);
  std::string str() const;
  auto operator<=>(const HostPort&) const = default;
};

// A name or an IP address, with any brackets taken off.
Result<std::string> parse_host(std::string_view text);
Result<std::uint16_t> parse_port(std::string_view text);

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = 0;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  HostPort numeric() const;
};

// Asks the system's resolver each time, and may block. Never returns an empty list.
Result<std::vector<SocketAddress>> resolve(const HostPort& address);

}  // namespace sw

template <>
struct fmt::formatter<sw::HostPort> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const sw::HostPort& address, format_context& context) {
    return fmt::format_to(context.out(), "{}", address.str());
  }
};
