#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/buffer_pool.h"
#include "common/rdma/ports.h"
#include "common/rdma/queue_pair.h"
#include "common/telemetry/finding.h"

namespace sw::rdma {

// The doctor's checks of the fabric: it READs an exporter's test needle over every route, on connections of its own.
// For one thread at a time.
class RouteChecks {
 public:
  struct Peer {
    std::string name;  // what the findings call it
    HostPort endpoint;
    std::string link_type;  // empty if it has not said
    std::uint32_t mtu = 0;

    // A key for that many of the test needle's first bytes. An error names the cause and the cure.
    std::function<Result<RemoteRange>(ClientId, std::uint64_t bytes)> grant;
  };

  static Result<RouteChecks> open(const FabricOptions& options, Duration connect_timeout, Duration read_timeout);

  // Adds a finding for each route.
  void examine(const Peer& peer, telemetry::Findings& findings);

 private:
  RouteChecks(std::unique_ptr<BufferPool> read_buffer, std::unique_ptr<Connector> connector, Duration connect_timeout,
              Duration read_timeout);

  Result<Port> port_for(Route& route) const;
  Status try_route(const Peer& peer, Route route, telemetry::Findings& findings);
  Result<std::string> read_test_needle(const Peer& peer, const Route& route, const Port& port);

  std::unique_ptr<BufferPool> read_buffer_;
  std::unique_ptr<Connector> connector_;
  Duration connect_timeout_;
  Duration read_timeout_;
  std::vector<Port> ports_ = list_ports();
};

}  // namespace sw::rdma
