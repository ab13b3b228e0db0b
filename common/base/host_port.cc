#include "common/base/host_port.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <memory>

#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::size_t kMaxHostLength = 253;

bool is_name(std::string_view text) {
  return !text.empty() && text.size() <= kMaxHostLength && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  });
}

bool is_ipv6(std::string_view text) {
  const auto zone = text.find('%');
  in6_addr ignored{};
  return text.find('\0') == std::string_view::npos &&
         ::inet_pton(AF_INET6, std::string(text.substr(0, zone)).c_str(), &ignored) == 1 &&
         (zone == std::string_view::npos || is_name(text.substr(zone + 1)));
}

}  // namespace

Result<std::string> parse_host(std::string_view text) {
  std::string_view host = trim(text);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (!is_name(host) && !is_ipv6(host)) {
    return fail(Errc::kInvalid, "'{}' is not a host name or an IP address; give one such as 10.0.0.6", text);
  }
  return std::string(host);
}

Result<std::uint16_t> parse_port(std::string_view text) {
  const auto port = parse_digits(trim(text));
  if (!port || *port == 0 || *port > 65535) return fail(Errc::kInvalid, "'{}' is not a port; give 1 to 65535", text);
  return static_cast<std::uint16_t>(*port);
}

Result<HostPort> HostPort::parse(std::string_view text) {
  text = trim(text);
  const auto colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    return fail(Errc::kInvalid, "'{}' has no port; write HOST:PORT, or [ADDRESS]:PORT for IPv6", text);
  }
  auto host = parse_host(text.substr(0, colon));
  if (!host) return fail(Errc::kInvalid, "'{}' is not an address; write HOST:PORT, or [ADDRESS]:PORT for IPv6", text);
  SW_ASSIGN(const auto port, parse_port(text.substr(colon + 1)));
  return HostPort{*std::move(host), port};
}

std::string HostPort::str() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

HostPort SocketAddress::numeric() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  ::getnameinfo(get(), length, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), static_cast<std::uint16_t>(parse_digits(port.data()).value_or(0))};
}

Result<std::vector<SocketAddress>> resolve(const HostPort& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int code = ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &first);
  if (code != 0) return fail(Errc::kUnavailable, "cannot resolve '{}': {}", address.host, ::gai_strerror(code));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, &::freeaddrinfo);

  std::vector<SocketAddress> found;
  for (const addrinfo* info = first; info != nullptr; info = info->ai_next) {
    SocketAddress& next = found.emplace_back();
    next.length = info->ai_addrlen;
    std::memcpy(&next.storage, info->ai_addr, info->ai_addrlen);
  }
  return found;
}

}  // namespace sw
