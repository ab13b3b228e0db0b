#include "common/rdma/route_checks.h"

#include <fmt/format.h>

#include <cstring>

#include "common/base/parse.h"
#include "common/base/random.h"
#include "common/base/unique_fd.h"
#include "common/rdma/connection.h"
#include "common/seaweed/test_needle.h"

namespace sw::rdma {
namespace {

// For a daemon that has used up its memlock limit.
constexpr std::uint64_t kMinReadBuffer = 64 * kKiB;

// Connecting a datagram socket sends nothing, and shows the routing table's choice.
Result<std::string> source_towards(const HostPort& peer) {
  SW_ASSIGN(const auto found, resolve(peer));
  const UniqueFd socket(::socket(found.front().storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  SocketAddress own{.length = sizeof own.storage};
  if (::connect(socket.get(), found.front().get(), found.front().length) != 0 ||
      ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own.storage), &own.length) != 0) {
    return fail(Errc::kUnavailable, "{}; ip route add {} dev IFACE, with the RDMA interface",
                system_error("no route", errno).message, peer.host);
  }
  return own.numeric().host;
}

bool is_test_needle(Bytes bytes) {
  const Buffer expected = Buffer::on_heap(bytes.size());
  fill_as_test_needle(expected.bytes());
  return std::memcmp(expected.data(), bytes.data(), bytes.size()) == 0;
}

std::string without_cure(const Error& error) {
  return error.message.substr(0, error.message.find("; "));
}

std::string filter_cure(const Port& port) {
  return port.is_roce() ? "let UDP port 4791 pass both ways, as with `iptables -I INPUT -p udp --dport 4791 -j "
                          "ACCEPT`, and check the switch"
                        : "check the fabric with ibdiagnet, and that both ports are in one partition";
}

}  // namespace

Result<RouteChecks> RouteChecks::open(const FabricOptions& options, Duration connect_timeout, Duration read_timeout) {
  for (std::uint64_t size = kTestNeedleBytes;; size = kMinReadBuffer) {
    SW_ASSIGN(auto read_buffer, BufferPool::create(size));
    auto connector = Connector::open(options, read_buffer->arena(), read_timeout);
    if (connector) return RouteChecks(std::move(read_buffer), *std::move(connector), connect_timeout, read_timeout);
    if (size == kMinReadBuffer) return connector.error();
  }
}

RouteChecks::RouteChecks(std::unique_ptr<BufferPool> read_buffer, std::unique_ptr<Connector> connector,
                         Duration connect_timeout, Duration read_timeout)
    : read_buffer_(std::move(read_buffer)),
      connector_(std::move(connector)),
      connect_timeout_(connect_timeout),
      read_timeout_(read_timeout) {}

void RouteChecks::examine(const Peer& peer, telemetry::Findings& findings) {
  for (const Route& route : connector_->routes_to(peer.endpoint)) {
    const Status tried = try_route(peer, route, findings);
    if (tried) continue;
    const std::string from = route.source.empty() ? "" : " from " + route.source;
    findings.failure("route", fail(Errc::kIo, "{} at {}{}: {}", peer.name, peer.endpoint, from, tried.error().message));
  }
}

// Fills in the route's source.
Result<Port> RouteChecks::port_for(Route& route) const {
  if (route.source.empty()) {
    SW_ASSIGN(route.source, source_towards(route.peer));
  }
  const auto port = std::ranges::find_if(ports_, [&](const Port& one) { return one.find(route.source) != nullptr; });
  if (port != ports_.end()) return *port;
  return fail(Errc::kUnavailable,
              "the route leaves from {}, which is on no RDMA device; give the exporter its address on the RDMA network "
              "with --rdma.ip, or here: ip route add {} dev IFACE",
              route.source, route.peer.host);
}

Status RouteChecks::try_route(const Peer& peer, Route route, telemetry::Findings& findings) {
  const Route as_the_daemon_has_it = route;
  SW_ASSIGN(const Port port, port_for(route));
  if (!peer.link_type.empty() && peer.link_type != port.link_type) {
    return fail(Errc::kUnsupported,
                "it is on {}, and {} on {}; give the exporter an address on the same fabric with --rdma.ip",
                peer.link_type, port.name(), port.link_type);
  }
  const auto before = port.trouble_counters();
  SW_ASSIGN(const std::string sizes, read_test_needle(peer, as_the_daemon_has_it, port));
  findings.ok("route", fmt::format("{} at {} from {} ({}): READs of {} match; MTU {} here and {} there", peer.name,
                                   peer.endpoint, route.source, port.name(), sizes, port.mtu, peer.mtu));
  std::vector<std::string> grown;
  for (const auto& [name, count] : port.trouble_counters()) {
    if (before.contains(name) && count > before.at(name))
      grown.push_back(fmt::format("{} +{}", name, count - before.at(name)));
  }
  if (!grown.empty()) {
    findings.warning(
        "loss", fmt::format("{} lost packets meanwhile: {}", port.name(), fmt::join(grown, ", ")),
        "turn on priority flow control or ECN for the fabric, and give both daemons its class with --rdma.tos");
  }
  return {};
}

// Returns the sizes that were read, in words.
Result<std::string> RouteChecks::read_test_needle(const Peer& peer, const Route& route, const Port& port) {
  const ClientId client{random_u64() | 1};
  auto queue_pair = connector_->connect(route, client, connect_timeout_);
  if (queue_pair.failed_with(Errc::kDenied)) {
    return fail(Errc::kDenied, "{}; add this machine's RDMA address to the exporter's --allow",
                queue_pair.error().message);
  }
  if (queue_pair.failed_with(Errc::kNoSpace)) return queue_pair.error();
  if (!queue_pair) return fail(Errc::kUnavailable, "{}; {}", without_cure(queue_pair.error()), filter_cure(port));

  Connection connection(*std::move(queue_pair));
  std::vector<std::string> done;
  for (const std::uint64_t size :
       {std::uint64_t{1}, std::uint64_t{port.mtu} + 1, std::uint64_t{read_buffer_->capacity()}}) {
    SW_ASSIGN(const RemoteRange source, peer.grant(client, size));
    Buffer buffer = read_buffer_->try_take(size).value();
    std::ranges::fill(buffer.bytes(), std::byte{0});
    if (const Status read = connection.read(source.part(0, size), buffer, read_timeout_); !read) {
      const std::string cure =
          done.empty() ? filter_cure(port)
                       : "give both interfaces, and every switch between them, the same MTU: ip link set IFACE mtu N";
      return fail(Errc::kIo, "a READ of {} B failed ({}), with MTU {} here and {} there; {}", size,
                  read.error().message, port.mtu, peer.mtu, cure);
    }
    if (!is_test_needle(buffer.bytes())) {
      return fail(Errc::kCorrupt,
                  "a READ of {} B brought wrong bytes; give --rdma=off, and have the cards' firmware checked", size);
    }
    done.push_back(size < kMinReadBuffer ? fmt::format("{} B", size) : format_size(size));
  }
  return fmt::to_string(fmt::join(done, ", "));
}

}  // namespace sw::rdma
