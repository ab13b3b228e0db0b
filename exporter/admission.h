// Who may connect, to the control plane and by RDMA alike.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"

namespace sw::exporter {

// A block of IP addresses. An IPv4 address and its IPv6-mapped form are the same.
class Network {
 public:
  // "10.1.0.0/16", "fd00::/64" or one address.
  static Result<Network> parse(std::string_view text);

  // False for anything but a numeric address, which may have a zone.
  bool contains(std::string_view host) const;

 private:
  std::array<std::uint8_t, 16> first_{};
  std::size_t prefix_ = 0;
  bool is_v4_ = false;
};

// One spelling for each IP address: IPv6 in its shortest form without brackets or zone, and mapped IPv4 as IPv4.
Result<std::string> canonical_address(std::string_view text);

// Each listener counts its own connections against these.
struct Admission {
  static constexpr std::size_t kMaxNetworks = 1024;
  static constexpr std::size_t kMaxConnections = 16384;

  std::vector<Network> allowed;  // empty: all
  std::size_t per_address = 1024;
  std::size_t in_all = kMaxConnections;
  std::function<void(std::string_view host, const Error&)> on_denied;  // for any thread; may be empty

  // Adds a comma-separated list to `allowed`.
  Status allow(std::string_view networks);
  bool allows(std::string_view host) const;

  // Whether `host` may make one more connection beside those that are open. kDenied if it is not allowed, kQuota if it
  // has too many, kBusy if all together have.
  Status judge(std::string_view host, std::size_t open_from_host, std::size_t open_in_all) const;
};

// Warns of refused connections, but so rarely that a flood of them can't fill the log. For one thread at a time.
class RefusalLog {
 public:
  static constexpr Duration kBetweenWarnings = std::chrono::seconds(10);

  // `kind` is a literal, such as "an RDMA".
  explicit RefusalLog(const char* kind) : kind_(kind) {}

  void note(const HostPort& peer, const Error& cause);

 private:
  const char* kind_;
  Instant quiet_until_;
  std::uint64_t unreported_ = 0;
};

}  // namespace sw::exporter
