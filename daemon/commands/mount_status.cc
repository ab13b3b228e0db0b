#include "daemon/commands/mount_status.h"

#include "common/base/memory_limits.h"
#include "common/telemetry/requests.h"
#include "daemon/commands/cache_filler.h"
#include "daemon/commands/explainer.h"
#include "daemon/commands/optimizer.h"
#include "daemon/settings/configuration.h"

namespace sw {
namespace {

using telemetry::Json;

constexpr std::size_t kMaxPendingShown = 10;
constexpr std::size_t kMaxFilesShown = 4096;
constexpr Duration kLatelyActive = std::chrono::minutes(1);

std::vector<telemetry::Metric> metrics() {
  const std::string io = "totals/servers/{server}/{transport}/{direction}";
  std::vector<telemetry::Metric> all = telemetry::io_metrics("", io, "reads and writes of needles");
  all.insert(
      all.end(),
      {{"latency_seconds", io, "How long each read or write of a needle took."},
       {"filer_up", "filer_up", "0 while no filer answers."},
       {"server_rdma", "paths/{server}/rdma", "1 if reads from this volume server go by RDMA."},
       {"fallbacks_total", "totals/fallbacks/{reason}/reads", "Reads that went by HTTP."},
       {"fallback_bytes_total", "totals/fallbacks/{reason}/bytes", "The bytes of those reads."},
       {"wait_seconds_total", "totals/waits/{cause}/time_ns", "The time that all threads have waited."},
       {"cache_hits_total", "totals/caches/{cache}/hits", "Reads that a cache of chunks answered at once."},
       {"cache_misses_total", "totals/caches/{cache}/misses", "Reads that it did not."},
       {"request_seconds", "totals/requests/{op}", "How long each of the kernel's requests took."},
       {"request_errors_total", "totals/requests/{op}/errors", "Requests that were answered with an error."},
       {"oldest_request_seconds", "oldest_request_ns", "The age of the oldest request that is unanswered."},
       {"buffer_used_bytes", "buffers/{pool}/used_bytes", "The part of a share of the memory budget that is in use."},
       {"buffer_capacity_bytes", "buffers/{pool}/capacity_bytes", "A share of the memory budget."},
       {"pinned_bytes", "pinned_bytes", "Memory that is pinned for RDMA."}});
  return all;
}

Json usage(std::uint64_t used, std::uint64_t capacity) {
  return {{"used_bytes", used}, {"capacity_bytes", capacity}};
}

Json usage(const BufferPool& pool) {
  return usage(pool.used(), pool.capacity());
}

void add_server_totals(const telemetry::ClientStats& stats, Json& all) {
  telemetry::IoTotals read;
  telemetry::IoTotals write;
  Json& servers = all["servers"] = Json::object();
  for (const auto& [address, server] : stats.server_totals()) {
    servers[address] = {{"rdma", {{"read", server.rdma_read}}},
                        {"http", {{"read", server.http_read}, {"write", server.http_write}}}};
    (read += server.rdma_read) += server.http_read;
    write += server.http_write;
  }
  all["read"] = read;
  all["write"] = write;
}

}  // namespace

telemetry::StatusProvider::Description MountStatus::describe() const {
  return {.kind = "mount",
          .name = with_.name,
          .rdma_enabled = with_.client.direct_reader() != nullptr,
          .metrics = metrics()};
}

Json MountStatus::totals() const {
  Json all = {{"fallbacks", Json::object()}, {"requests", Json::object()}};
  const telemetry::ClientStats& stats = with_.client.env().stats;
  add_server_totals(stats, all);
  all["optimizable_bytes"] = stats.optimizable_bytes();
  for (const auto& [reason, totals] : stats.fallback_totals()) {
    all["fallbacks"][reason] = {{"reads", totals.reads}, {"bytes", totals.bytes}};
  }
  for (std::size_t at = 0; at < telemetry::kWaitNames.size(); ++at) {
    const auto [count, nanoseconds] = stats.totals_of(static_cast<telemetry::Wait>(at));
    all["waits"][telemetry::kWaitNames.at(at)] = {{"count", count}, {"time_ns", nanoseconds}};
  }
  for (std::size_t at = 0; at < telemetry::kCacheNames.size(); ++at) {
    const auto [hits, misses, hit_bytes] = stats.totals_of(static_cast<telemetry::Cache>(at));
    all["caches"][telemetry::kCacheNames.at(at)] = {{"hits", hits}, {"misses", misses}, {"hit_bytes", hit_bytes}};
  }
  for (std::size_t at = 0; at < telemetry::kOpNames.size(); ++at) {
    const telemetry::IoTotals totals = totals_of(static_cast<telemetry::Op>(at));
    if (totals.operations > 0) all["requests"][telemetry::kOpNames.at(at)] = totals;
  }
  return all;
}

Json MountStatus::state() const {
  const telemetry::ClientStats& stats = with_.client.env().stats;
  const std::string obstacle = with_.client.env().rdma_obstacle();
  Json paths = Json::object();
  for (const auto& [address, server] : stats.server_totals()) {
    const telemetry::Path path = obstacle.empty() ? server.path : telemetry::Path{false, obstacle};
    paths[address] = {{"rdma", path.rdma}, {"why", path.why}};
  }
  const Vfs::MemoryUse names = with_.vfs.memory_use();
  const Json pending = pending_requests();
  Json all = {{"frontend", with_.frontend == FrontendKind::kModule ? "module" : "fuse"},
              {"device", fuse_device_.load()},
              {"filer", describe_tree(with_.settings)},
              {"filer_up", !with_.client.filer().is_down()},
              {"fell_back", with_.fell_back},
              {"rdma_obstacle", obstacle},
              {"paths", paths},
              {"last_fallback", stats.last_fallback_reason()},
              {"buffers",
               {{"read", usage(with_.client.read_pool())},
                {"write", usage(with_.client.write_pool())},
                {"scratch", usage(with_.client.scratch_pool())},
                {"names", usage(names.used, names.limit)}}},
              {"pinned_bytes", pinned_memory()},
              {"pending", pending},
              {"oldest_request_ns", pending.empty() ? Json(0) : pending[0]["age_ns"]}};
  if (with_.client.disk_cache() != nullptr)
    all["disk_cache"] = usage(with_.client.disk_cache()->used(), with_.client.disk_cache()->capacity());
  return all;
}

Json MountStatus::pending_requests() const {
  Json listed = Json::array();
  for (const auto& [op, node, name, began] : telemetry::Request::oldest(kMaxPendingShown)) {
    listed.push_back({{"op", telemetry::kOpNames.at(raw(op))},
                      {"target", target_of(node, name)},
                      {"age_ns", telemetry::in_nanoseconds(system_clock().now() - began)}});
  }
  return listed;
}

Json MountStatus::active_files() const {
  std::vector<FileActivity> files = with_.vfs.activity_since(system_clock().now() - kLatelyActive);
  std::ranges::sort(files, std::greater(), &FileActivity::last);
  files.resize(std::min(files.size(), kMaxFilesShown));
  Json listed = Json::array();
  for (const FileActivity& file : files) {
    listed.push_back({{"handle", file.handle},
                      {"action", telemetry::kActionNames.at(raw(file.action))},
                      {"path", file.path},
                      {"bytes", file.bytes}});
  }
  return {{"files", listed}};
}

// A server's leases count as one, since they go back in one call.
std::size_t MountStatus::leases() const {
  return telemetry::Session::all().size() +
         (with_.client.direct_reader() != nullptr ? with_.client.direct_reader()->servers_with_leases() : 0);
}

Grace& MountStatus::grace() {
  return with_.client.env().grace;
}

telemetry::Findings MountStatus::examine() {
  const doctor::RunningMount running{with_.client.direct_reader(), with_.client.read_pool(), fuse_device_};
  return doctor::examine(with_.client.env(), with_.settings, &running);
}

std::string MountStatus::target_of(std::uint64_t node, const std::string& name) const {
  if (node == 0) return name;
  const auto location = with_.vfs.path_of(NodeId{node});
  const std::string path = location ? location->str() : fmt::format("(node {})", node);
  return name.empty() || path.ends_with('/') ? path + name : path + "/" + name;
}

void MountStatus::add_commands(telemetry::Commands& commands) {
  using Call = telemetry::Commands::Call;
  commands.add("files", [this](const Call&) { return active_files(); });
  commands.add("upgrade", [this](const Call&) { return telemetry::done(with_.upgrade()); });
  commands.add("sync", [this](const Call&) {
    return telemetry::done(with_.vfs.sync_file_system(Vfs::MappedPages::kWriteBack));
  });
  commands.add("explain", [this](const Call& call) -> Result<Json> {
    SW_ASSIGN(const FilerPath path, path_in(call));
    return Explainer(with_.client, call.progress).explain(path, call.arguments.value("recursive", false));
  });
  commands.add("optimize", [this](const Call& call) -> Result<Json> {
    SW_ASSIGN(const FilerPath path, path_in(call));
    return Optimizer(with_.vfs, with_.client, call.progress, call.arguments.value("dry_run", false)).optimize(path);
  });
  commands.add("cache", [this](const Call& call) -> Result<Json> {
    SW_ASSIGN(const FilerPath path, path_in(call));
    if (with_.client.disk_cache() == nullptr) return telemetry::done();
    auto survey = survey_disk_cache(*with_.client.disk_cache(), with_.client, path, call.arguments.value("fill", false),
                                    call.progress);
    if (survey) return survey;
    return Json{{"capacity_bytes", with_.client.disk_cache()->capacity()}, {"error", survey.error().message}};
  });
}

// It is counted from the root of the file system.
Result<FilerPath> MountStatus::path_in(const telemetry::Commands::Call& call) const {
  return FilerPath::parse(with_.settings.vfs.root.str() + "/" + call.arguments.at("path").get<std::string>());
}

}  // namespace sw
