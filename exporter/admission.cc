#include "exporter/admission.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw::exporter {
namespace {

using Address = std::array<std::uint8_t, 16>;

constexpr std::size_t kBits = 128;
constexpr std::size_t kMappedPrefix = 96;
constexpr Address kMapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

std::optional<Address> address_from(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  Address address = kMapped;
  if (::inet_pton(AF_INET, terminated.c_str(), &address[kMappedPrefix / 8]) == 1) return address;
  if (::inet_pton(AF_INET6, terminated.c_str(), address.data()) == 1) return address;
  return std::nullopt;
}

Address masked(Address address, std::size_t prefix) {
  for (std::size_t bit = prefix; bit < kBits; ++bit) address[bit / 8] &= ~(0x80U >> bit % 8);
  return address;
}

bool is_v4(const Address& address) {
  return masked(address, kMappedPrefix) == kMapped;
}

}  // namespace

Result<Network> Network::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string_view host = text.substr(0, slash);
  const std::size_t implied = host.find(':') == std::string_view::npos ? kMappedPrefix : 0;
  const auto first = address_from(host);
  const std::optional<std::uint64_t> length =
      slash == std::string_view::npos ? kBits - implied : parse_digits(text.substr(slash + 1));
  if (!first || !length || *length > kBits - implied) {
    return fail(Errc::kInvalid, "\"{}\" is not a network; write it like 10.1.0.0/16 or fd00::/64", text);
  }
  Network network;
  network.first_ = *first;
  network.prefix_ = implied + *length;
  network.is_v4_ = is_v4(*first);
  // Whoever writes 10.1.2.3/8 may have meant far fewer machines.
  if (masked(*first, network.prefix_) != *first) {
    return fail(Errc::kInvalid, "\"{}\" has bits set beyond its prefix; write the network's first address", text);
  }
  return network;
}

bool Network::contains(std::string_view host) const {
  const auto address = address_from(host.substr(0, host.find('%')));
  return address && is_v4(*address) == is_v4_ && masked(*address, prefix_) == first_;
}

Result<std::string> canonical_address(std::string_view text) {
  const auto host = parse_host(text);
  const auto address = host ? address_from(host->substr(0, host->find('%'))) : std::nullopt;
  if (!address) return fail(Errc::kInvalid, "\"{}\" is not an IP address; write it like 10.1.0.7 or fd00::7", text);
  std::array<char, INET6_ADDRSTRLEN> out{};
  const bool v4 = is_v4(*address);
  return ::inet_ntop(v4 ? AF_INET : AF_INET6, &(*address)[v4 ? kMappedPrefix / 8 : 0], out.data(), out.size()) ==
                 nullptr
             ? ""
             : std::string(out.data());
}

Status Admission::allow(std::string_view networks) {
  const std::vector<std::string> items = split_list(networks);
  if (items.empty()) return Error{Errc::kInvalid, "no network is given; write it like 10.1.0.0/16,fd00::/64"};
  for (const std::string& item : items) {
    if (allowed.size() == kMaxNetworks) return fail(Errc::kInvalid, "too many networks; give at most {}", kMaxNetworks);
    SW_ASSIGN(const Network network, Network::parse(item));
    allowed.push_back(network);
  }
  return {};
}

bool Admission::allows(std::string_view host) const {
  return allowed.empty() || std::ranges::any_of(allowed, [&](const Network& one) { return one.contains(host); });
}

Status Admission::judge(std::string_view host, std::size_t open_from_host, std::size_t open_in_all) const {
  if (!allows(host)) {
    const Error denial = fail(Errc::kDenied, "{} is not in the exporter's --allow", host);
    if (on_denied) on_denied(host, denial);
    return denial;
  }
  if (open_from_host >= per_address) {
    return fail(Errc::kQuota, "{} has {} connections, which is the exporter's --connections-per-address", host,
                per_address);
  }
  if (open_in_all >= in_all) return fail(Errc::kBusy, "the exporter has {} connections, which is its limit", in_all);
  return {};
}

void RefusalLog::note(const HostPort& peer, const Error& cause) {
  const Instant now = std::chrono::steady_clock::now();
  if (now < quiet_until_) {
    ++unreported_;
    return;
  }
  quiet_until_ = now + kBetweenWarnings;
  const std::uint64_t others = std::exchange(unreported_, 0);
  log::warning("refused {} connection from {}: {}{}", kind_, peer, cause.message,
               others == 0 ? "" : fmt::format(" (and {} more since the last such line)", others));
}

}  // namespace sw::exporter
