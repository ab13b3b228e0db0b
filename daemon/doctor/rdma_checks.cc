// From this machine's cards to a real needle's bytes.
#include <cstring>

#include "client/chunks/http_needles.h"
#include "client/chunks/rdma/control_client.h"
#include "client/chunks/rdma/rdma_reader.h"
#include "common/base/memory_limits.h"
#include "common/base/parse.h"
#include "common/rdma/host_checks.h"
#include "common/rdma/route_checks.h"
#include "common/seaweed/test_needle.h"
#include "common/telemetry/client_stats.h"
#include "daemon/doctor/checks.h"

namespace sw::doctor {
namespace {

Result<Reader> make_reader(Env& env, const Settings& settings) {
  Reader made;
  SW_ASSIGN(made.own_pool, BufferPool::create(settings.read_pool_bytes()));
  SW_ASSIGN(made.own_reader, make_rdma_reader(settings.rdma, *made.own_pool, env));
  made.pool = made.own_pool.get();
  made.reader = made.own_reader.get();
  return made;
}

const char* cure_for(Refusal refusal) {
  switch (refusal) {
    case Refusal::kUnauthorised:
      return "our token; give both ends the cluster's security.toml with --security, and check the clocks";
    case Refusal::kTooLarge:
    case Refusal::kBusy:
      return "for want of room; raise its --rdma.pin-budget";
    default:
      return "its test needle; see its log, or run `sw-rdma-ctl doctor` there";
  }
}

Result<rdma::RemoteRange> grant(ControlClient& control, const HostPort& endpoint, rdma::ClientId client,
                                std::uint64_t bytes, Duration timeout) {
  const PrepareRequest request{.wanted = {kTestNeedle, {0, bytes}}, .endpoint = endpoint};
  SW_ASSIGN(const PreparedBatch batch, control.prepare(client, {&request, 1}, {}, timeout));
  if (const auto* refusal = std::get_if<Refusal>(&batch.answers.front())) {
    return fail(Errc::kDenied, "the exporter refuses {}", cure_for(*refusal));
  }
  return std::get<Capability>(batch.answers.front()).remote;
}

void examine_exporter(Examination& exam, const HostPort& server, rdma::RouteChecks& routes, DirectReader& reader) {
  const RdmaReaderOptions& options = exam.settings.rdma;
  const auto address = options.exporter_of(server);
  const auto about = describe_exporter(exam.env.keyring, address, options.read_timeout);
  if (!about) {
    const bool absent = !about.failed_with(Errc::kUnsupported);
    if (absent && reader.connect(server))
      return exam.findings.ok("exporter", fmt::format("{} offers RDMA itself", server));
    return exam.findings.failure("exporter", fail(Errc::kIo, "{}: {}", server, about.error().message));
  }
  exam.findings.ok("exporter", fmt::format("{}: sw-rdma-volume {} answers at {}", server, about->version, *address));
  if (!about->trouble.empty()) exam.findings.failure("volume files", fail(Errc::kIo, "{}: {}", server, about->trouble));
  const auto control = make_control_client(exam.env.keyring, address);
  for (const auto& port : about->ports) {
    const auto ask = [&](rdma::ClientId client, std::uint64_t bytes) {
      return grant(*control, port.endpoint, client, bytes, options.read_timeout);
    };
    routes.examine({server.str(), port.endpoint, port.link_type, port.mtu, ask}, exam.findings);
  }
}

// Why a needle was refused tells whose fault that is.
const char* cure_for(Cause cause) {
  if (cause == Cause::kVolumeNotRegistered)
    return "if the volume is not erasure-coded or tiered out, run `sw-rdma-ctl doctor` beside the exporter";
  return "cure the failures above; docs/rdma.md explains each reason";
}

}  // namespace

std::optional<Reader> examine_rdma_host(Examination& exam) {
  const Settings& settings = exam.settings;
  telemetry::Findings& findings = exam.findings;
  if (const char* const veto = exam.options.rdma_veto(*exam.env.keyring.current())) {
    findings.note("rdma", fmt::format("it is turned off, so only HTTP is checked: {}", veto));
    return std::nullopt;
  }
  if (!rdma::examine_host(settings.rdma.fabric, findings)) return std::nullopt;
  const bool may_pin = rdma::examine_memlock(settings.read_pool_bytes(), findings);
  if (exam.running == nullptr) {
    auto made = make_reader(exam.env, settings);
    if (made && may_pin) findings.ok("pool", fmt::format("all {} register", format_size(settings.read_pool_bytes())));
    if (!made && may_pin) findings.failure("pool", fail(Errc::kIo, "{}; lower --memory-budget", made.error().message));
    return made ? std::optional(*std::move(made)) : std::nullopt;
  }
  // Registering the pool a second time would count twice.
  if (const std::string obstacle = exam.env.rdma_obstacle(); !obstacle.empty()) {
    findings.failure("rdma", fail(Errc::kIo, "this daemon does not use it: {}", obstacle));
    return std::nullopt;
  }
  findings.ok("pool", fmt::format("{}, and {} is pinned just now", format_size(exam.running->pool.capacity()),
                                  format_size(pinned_memory())));
  return Reader{.pool = &exam.running->pool, .reader = exam.running->reader};
}

void examine_exporters(Examination& exam, const std::vector<HostPort>& servers, const Reader& reader) {
  const RdmaReaderOptions& options = exam.settings.rdma;
  auto routes = rdma::RouteChecks::open(options.fabric, options.connect_timeout, options.read_timeout);
  if (!routes) return exam.findings.failure("route", routes.error());
  for (const HostPort& server : servers) {
    if (!exam.has_time_for(server)) return;
    examine_exporter(exam, server, *routes, *reader.reader);
  }
}

void examine_rdma_read(Examination& exam, const Filer& filer, const Sample& sample, const Reader& reader) {
  const Chunk& chunk = sample.chunk;
  const Status read = [&]() -> Status {
    SW_ASSIGN(const auto scratch, BufferPool::create(BufferPool::kGranule));
    HttpNeedles checksums(exam.http, *scratch, exam.settings.volume_access, filer, exam.env.keyring);
    Buffer buffer = reader.pool->take_within(chunk.range.length, std::chrono::seconds(5)).value_or(Buffer());
    static_cast<void>(reader.reader->connect(sample.server));  // the read says what is wrong
    SW_TRY(reader.reader->read({.server = sample.server,
                                .wanted = {chunk.id, {0, chunk.range.length}, chunk.stamp},
                                .verify = true,
                                .grpc_port = sample.location.grpc_port,
                                .checksums = &checksums},
                               buffer));
    const bool equal = std::memcmp(buffer.data(), sample.bytes.data(), buffer.size()) == 0;
    return equal ? Status() : Error{Errc::kCorrupt, "its bytes differ"};
  }();
  if (read)
    return exam.findings.ok("READ",
                            fmt::format("the same {} came by RDMA, and match", format_size(chunk.range.length)));
  const std::string& reason = read.error().message;
  const std::string found = fmt::format("{} does not come by RDMA from {}: {}", sample.file, sample.server, reason);
  if (read.error().cause == Cause::kNeedleNotEligible)
    return exam.findings.note("READ", found + ", which is about this file alone");
  exam.findings.failure("READ", found, cure_for(read.error().cause));
}

}  // namespace sw::doctor
