#include "exporter/exporter_status.h"

#include "common/base/memory_limits.h"
#include "common/telemetry/views/console.h"
#include "exporter/doctor.h"
#include "exporter/volume_files.h"

namespace sw::exporter {
namespace {

using telemetry::Json;
using Call = telemetry::Commands::Call;

std::vector<telemetry::Metric> metrics() {
  std::vector<telemetry::Metric> all = {
      {"grant_seconds", "totals/read", "How long each request for a key took."},
      {"refusals_total", "totals/refusals/{reason}", "Requests for a key that were refused."},
      {"evictions_total", "totals/evictions", "Regions that were unpinned to make room."},
      {"registration_seconds", "totals/registrations", "How long each region took to load and register."},
      {"listeners", "listener_count", "The addresses on which RDMA is served."},
      {"leases", "leases", "Leases that are in force."},
      {"pinned_bytes", "pinned_bytes", "The part of the pin budget that is in use."},
      {"pin_budget_bytes", "pin_budget_bytes", "The most that may be pinned."}};
  for (const std::string key : {"client", "volume"}) {
    std::ranges::move(telemetry::io_metrics(key + "_", fmt::format("{0}s/{{{0}}}", key), "requests for keys"),
                      std::back_inserter(all));
  }
  return all;
}

std::vector<telemetry::BusObject> bus_objects() {
  const telemetry::BusValue address{"address", "s"};
  const telemetry::BusValue volume{"volume", "u"};
  const std::vector<std::string> fields = {"volume", "collection", "path", "state", "last_activity_ns"};
  return {
      {"ClientMgr",
       {{"AddClient", "add-client", {address}},
        {"RemoveClient", "remove-client", {address}},
        {"ShowClients", "clients", {}, {{"timestamp_ns", "t"}, {"clients", "a(st)", {"address", "last_activity_ns"}}}},
        {"GetIOStats", "client-statistics", {address}, telemetry::bus_statistics()}}},
      {"ExportMgr",
       {{"AddExport", "add-export", {volume}},
        {"RemoveExport", "remove-export", {volume}},
        {"UpdateExport", "update-export", {volume}},
        {"DisplayExport", "export", {volume}, {volume, {"collection", "s"}, {"path", "s"}, {"state", "s"}}},
        {"ShowExports", "exports", {}, {{"timestamp_ns", "t"}, {"exports", "a(ussst)", fields}}},
        {"GetIOStats", "export-statistics", {volume}, telemetry::bus_statistics()}}}};
}

telemetry::IoTotals totals_of(const telemetry::IoCounters* counters) {
  telemetry::IoTotals totals;
  if (counters != nullptr) counters->add_to(totals);
  return totals;
}

// An exporter writes nothing.
Json statistics(const telemetry::IoCounters* counters) {
  return {{"timestamp_ns", telemetry::timestamp()}, {"read", totals_of(counters)}, {"write", telemetry::IoTotals()}};
}

Result<std::string> address_in(const Call& call) {
  return canonical_address(call.arguments.at("address").get<std::string>());
}

VolumeId volume_in(const Json& arguments) {
  return VolumeId{arguments.at("volume").get<std::uint32_t>()};
}

Error unknown_client(const std::string& address) {
  return fail(Errc::kNotFound, "{} has no counters; ShowClients lists those that have", address);
}

}  // namespace

telemetry::StatusProvider::Description ExporterStatus::describe() const {
  return {"exporter", options_.volume_server_http.str(), options_.serves_rdma(*keyring_.current()), metrics(),
          bus_objects()};
}

Json ExporterStatus::totals() const {
  Json refusals = Json::object();
  for (const auto& [reason, count] : exporter_.accounts().refusals.all()) refusals[reason] = count->value();
  const LeaseTable::Usage usage = exporter_.usage();
  return {{"read", totals_of(&exporter_.accounts().all)},
          {"write", telemetry::IoTotals()},
          {"refusals", refusals},
          {"evictions", usage.evictions},
          {"registrations", usage.registrations}};
}

Json ExporterStatus::state() const {
  const LeaseTable::Usage usage = exporter_.usage();
  const auto endpoints = exporter_.endpoints();
  const auto listeners = exporter_.listeners();
  Json all = {{"listeners", Json::array()},
              {"listener_count", listeners ? listeners->size() : 0},
              {"rdma_obstacle", endpoints ? "" : endpoints.error().message},
              {"scope", options_.scope == Scope::kVolume ? "volume" : "needle"},
              {"pinned_bytes", usage.pinned_bytes},
              {"pin_budget_bytes", usage.pin_budget},
              {"regions", usage.regions},
              {"counted", "what was granted; a READ passes the exporter by"},
              {"clients", Json::object()},
              {"volumes", Json::object()}};
  for (std::size_t at = 0; endpoints && at < endpoints->size(); ++at)
    all["listeners"].push_back(endpoints->at(at).str());
  for (const auto& [address, counters] : exporter_.accounts().clients.all())
    all["clients"][address] = totals_of(counters.get());
  for (const auto& [id, counters] : exporter_.accounts().volumes.all())
    all["volumes"][std::to_string(raw(id))] = totals_of(counters.get());
  return all;
}

std::vector<telemetry::SessionView> ExporterStatus::sessions() const {
  std::vector<telemetry::SessionView> views = exporter_.leased(telemetry::Console::kMaxSessionsShown);
  std::ranges::move(telemetry::Session::all(), std::back_inserter(views));
  return views;
}

telemetry::Findings ExporterStatus::examine() {
  return exporter::examine(options_, *keyring_.current(), exporter_, server_);
}

void ExporterStatus::add_commands(telemetry::Commands& commands) {
  add_client_commands(commands);
  add_export_commands(commands);
}

void ExporterStatus::add_client_commands(telemetry::Commands& commands) {
  auto& clients = exporter_.accounts().clients;
  commands.add("add-client", [&clients](const Call& call) -> Result<Json> {
    SW_ASSIGN(const std::string address, address_in(call));
    if (clients.find(address)) return fail(Errc::kExists, "{} has counters already", address);
    if (clients.full()) return fail(Errc::kNoSpace, "{} clients have counters; remove one", Accounts::kMaxKeys);
    clients.of(address);
    return telemetry::done();
  });
  commands.add("remove-client", [&clients](const Call& call) -> Result<Json> {
    SW_ASSIGN(const std::string address, address_in(call));
    return telemetry::done(clients.erase(address) ? Status() : unknown_client(address));
  });
  commands.add("client-statistics", [&clients](const Call& call) -> Result<Json> {
    SW_ASSIGN(const std::string address, address_in(call));
    if (const auto counters = clients.find(address)) return statistics(counters.get());
    return unknown_client(address);
  });
  commands.add("clients", [&clients](const Call&) {
    Json listed = Json::array();
    for (const auto& [address, counters] : clients.all()) {
      listed.push_back({{"address", address}, {"last_activity_ns", totals_of(counters.get()).last_activity_ns}});
    }
    return Json{{"timestamp_ns", telemetry::timestamp()}, {"clients", listed}};
  });
}

void ExporterStatus::add_export_commands(telemetry::Commands& commands) {
  VolumeSet& volumes = exporter_.volumes();
  commands.add("add-export",
               [&volumes](const Call& call) { return telemetry::done(volumes.offer(volume_in(call.arguments))); });
  commands.add("update-export",
               [&volumes](const Call& call) { return telemetry::done(volumes.reopen(volume_in(call.arguments))); });
  commands.add("remove-export", [this](const Call& call) -> Result<Json> {
    const VolumeId id = volume_in(call.arguments);
    if (exporter_.volumes().state_of(id) == VolumeSet::State::kIdle) SW_TRY(export_numbered(call.arguments));
    exporter_.volumes().withdraw(id);
    return telemetry::done();
  });
  commands.add("export", [this](const Call& call) { return export_numbered(call.arguments); });
  commands.add("exports", [this](const Call&) -> Result<Json> {
    SW_ASSIGN(const Json listed, exports());
    return Json{{"timestamp_ns", telemetry::timestamp()}, {"exports", listed}};
  });
  commands.add("export-statistics", [this](const Call& call) -> Result<Json> {
    const auto counters = exporter_.accounts().volumes.find(volume_in(call.arguments));
    if (!counters) SW_TRY(export_numbered(call.arguments));
    return statistics(counters.get());
  });
}

Result<Json> ExporterStatus::exports() const {
  constexpr std::array kStates = {"idle", "open", "removed"};
  SW_ASSIGN(const auto files, list_volume_files(options_.directories));
  Json listed = Json::array();
  for (const auto& [id, file] : files) {
    listed.push_back({{"volume", raw(id)},
                      {"collection", file.collection},
                      {"path", file.path},
                      {"state", kStates.at(raw(exporter_.volumes().state_of(id)))},
                      {"last_activity_ns", totals_of(exporter_.accounts().volumes.find(id).get()).last_activity_ns}});
  }
  return listed;
}

Result<Json> ExporterStatus::export_numbered(const Json& arguments) const {
  const auto id = raw(volume_in(arguments));
  SW_ASSIGN(const Json listed, exports());
  for (const Json& one : listed) {
    if (one["volume"] == id) return one;
  }
  return fail(Errc::kNotFound, "volume {} is not here; ShowExports lists those that are", id);
}

}  // namespace sw::exporter
