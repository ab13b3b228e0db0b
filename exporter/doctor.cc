#include "exporter/doctor.h"

#include "common/base/memory_limits.h"
#include "common/rdma/host_checks.h"
#include "common/rdma/route_checks.h"
#include "common/seaweed/test_needle.h"
#include "common/security/security.h"
#include "exporter/pin_budget.h"
#include "exporter/volume_files.h"

namespace sw::exporter {
namespace {

constexpr Duration kTimeout = std::chrono::seconds(10);

void examine_listeners(const Options& options, Exporter& exporter, telemetry::Findings& findings) {
  const auto endpoints = exporter.endpoints();
  if (!endpoints) return findings.failure("listener", endpoints.error());
  if (endpoints->size() < options.listener.addresses.size()) {
    findings.failure(
        "listener",
        fmt::format("only {} of {} addresses are served", endpoints->size(), options.listener.addresses.size()),
        "see the log for why, and correct --rdma.ip");
  }
  auto routes = rdma::RouteChecks::open(options.listener.fabric, kTimeout, kTimeout);
  if (!routes) return findings.failure("route", routes.error());
  for (const HostPort& endpoint : *endpoints) {
    findings.ok("listener", fmt::format("bound on {}", endpoint));
    if (!options.admission.allows(endpoint.host)) {
      findings.note("route",
                    fmt::format("{} is not in --allow, so only a client's doctor can READ from it", endpoint.host));
      continue;
    }
    const auto grant = [&](ClientId client, std::uint64_t bytes) -> Result<rdma::RemoteRange> {
      const ReadRequest request{.id = kTestNeedle, .length = bytes, .rdma_ip = endpoint.host};
      const auto answer = exporter.prepare({&request, 1}, client, kTimeout, kTimeout, endpoint.host).front();
      if (!answer) return fail(Errc::kBusy, "{}; raise --rdma.pin-budget", answer.error().message);
      return answer->grant.remote;
    };
    const rdma::Port port = rdma::port_with(endpoint.host).value_or(rdma::Port());
    routes->examine({"this exporter", endpoint, port.link_type, port.mtu, grant}, findings);
  }
}

}  // namespace

Result<std::size_t> check_volumes(const Options& options, VolumeServer& server) {
  SW_ASSIGN(const std::size_t count, check_volume_files(options.directories));
  SW_ASSIGN(const auto files, list_volume_files(options.directories));
  // The server checks its tokens only for a volume that it has.
  const auto asked = server.status_of(files.empty() ? VolumeId{} : files.begin()->first);
  if (!asked && !asked.failed_with(Errc::kNotFound)) return asked.error();
  return count;
}

telemetry::Findings examine(const Options& options, const Security& security, Exporter& exporter,
                            VolumeServer& server) {
  telemetry::Findings findings;
  if (const auto count = check_volumes(options, server); !count) {
    findings.failure("volumes", count.error());
  } else if (*count == 0) {
    findings.warning("volumes", "the volume server answers, but --dir holds no volume",
                     "unless the server is new, give --dir the directories of its -dir");
  } else {
    findings.ok("volumes", fmt::format("the volume server answers, and all {} volumes can be read", *count));
  }
  findings.ok("token", security.read_key ? "every read needs one" : "none is asked for");
  if (!options.rdma_enabled) {
    findings.failure("rdma", "it is turned off", "drop --rdma.enabled=false");
  } else if (!options.listener.fabric.may_carry(security.encrypts_volume_traffic)) {
    findings.failure("rdma", Error{Errc::kDenied, rdma::kUntrustedFabric});
  } else if (rdma::examine_host(options.listener.fabric, findings)) {
    rdma::examine_memlock(PinBudget::choose(options.pin_budget, usable_memory(), std::nullopt).bytes, findings);
    examine_listeners(options, exporter, findings);
  }
  return findings;
}

}  // namespace sw::exporter
