#include "client/topology.h"

#include <nlohmann/json.hpp>

#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw {
namespace {

constexpr Duration kTimeout = std::chrono::seconds(5);
constexpr std::size_t kMaxTopologySize = 16 * kMiB;

Result<std::string> status_page(HttpClient& http, const HostPort& server, const char* target) {
  HttpRequest request{.server = server, .target = target, .stall_limit = kTimeout};
  auto response = http.send(request);
  // A cluster may have HTTPS on its volume servers only.
  request.plain = true;
  if (!response && http.uses_tls()) response = http.send(request);
  SW_TRY(response);
  return (*response)->text(kMaxTopologySize);
}

// A master's /dir/status nests its volume servers in data centres and racks; only they have the `key`.
void for_each_value(HttpClient& http, const HostPort& master, const char* key,
                    const std::function<void(const nlohmann::json&)>& visit) {
  const auto body = status_page(http, master, "/dir/status");
  if (!body) return;
  bool value_follows = false;
  const auto notice = [&](int /*depth*/, nlohmann::json::parse_event_t event, const nlohmann::json& item) {
    if (value_follows) visit(item);
    value_follows = event == nlohmann::json::parse_event_t::key && item == key;
    return true;
  };
  if (nlohmann::json::parse(*body, notice, false).is_discarded()) log::debug("master {} sent no topology", master);
}

// Empty unless `parent` has an array under that key.
nlohmann::json list_in(const nlohmann::json& parent, const char* key) {
  return parent.contains(key) && parent[key].is_array() ? parent[key] : nlohmann::json::array();
}

// Each digit asks for that many more copies: in other data centres, in other racks, and on other servers of one rack.
// True if the master does not say, or has no servers yet.
bool may_meet_replication(HttpClient& http, const HostPort& master, std::string_view digits) {
  const auto body = status_page(http, master, "/dir/status");
  const auto page = nlohmann::json::parse(body ? *body : "", nullptr, false);
  if (!page.contains("Topology")) return true;
  int centers = 0;
  bool has_first_center = false;
  for (const nlohmann::json& center : list_in(page["Topology"], "DataCenters")) {
    int racks = 0;
    std::ptrdiff_t max_servers = 0;
    for (const nlohmann::json& rack : list_in(center, "Racks")) {
      const auto servers = std::ssize(list_in(rack, "DataNodes"));
      racks += servers > 0 ? 1 : 0;
      max_servers = std::max(max_servers, servers);
    }
    centers += racks > 0 ? 1 : 0;
    has_first_center |= racks > digits[1] - '0' && max_servers > digits[2] - '0';
  }
  return centers == 0 || (centers > digits[0] - '0' && has_first_center);
}

// True if the server does not say.
bool may_have_disk(HttpClient& http, const HostPort& server, std::string_view type) {
  const auto body = status_page(http, server, "/status");
  const auto disks = list_in(nlohmann::json::parse(body ? *body : "", nullptr, false), "DiskStatuses");
  return disks.empty() || std::ranges::any_of(disks, [&](const nlohmann::json& disk) {
           const bool named = disk.contains("disk_type") && disk["disk_type"].is_string();
           const std::string name = named ? disk["disk_type"].get<std::string>() : "";
           return lowercase(name.empty() ? "hdd" : name) == lowercase(type);
         });
}

}  // namespace

Status check_placement(const ClientOptions& options, const Filer& filer, HttpClient& http) {
  const Placement& wanted = options.placement;
  const auto meets = [&](const HostPort& master) { return may_meet_replication(http, master, wanted.replication); };
  if (!wanted.replication.empty() && !std::ranges::all_of(filer.settings().masters, meets)) {
    return fail(Errc::kNoSpace,
                "the cluster has too few servers, racks or data centres for --replication={}, so writes will fail; "
                "add some, or ask for fewer copies",
                wanted.replication);
  }
  if (wanted.disk_type.empty()) return {};
  const std::set<HostPort> servers = list_volume_servers(options, filer, http);
  const auto has_disk = [&](const HostPort& server) { return may_have_disk(http, server, wanted.disk_type); };
  if (servers.empty() || std::ranges::any_of(servers, has_disk)) return {};
  return fail(
      Errc::kNoSpace,
      "no volume server has a disk for --disk-type={}, so writes will fail; name one of the servers' -disk types",
      wanted.disk_type);
}

std::set<HostPort> list_volume_servers(const ClientOptions& options, const Filer& filer, HttpClient& http) {
  const char* const key = options.volume_access == VolumeAccess::kPublicUrl ? "PublicUrl" : "Url";
  std::set<HostPort> servers;
  for (const auto& [server, exporter] : options.rdma.exporters) servers.insert(server);
  for (const HostPort& master : filer.settings().masters) {
    for_each_value(http, master, key, [&](const nlohmann::json& url) {
      if (!url.is_string()) return;
      if (const auto address = HostPort::parse(url.get<std::string>())) servers.insert(*address);
    });
  }
  return servers;
}

std::uint64_t count_erasure_shards(const Filer& filer, HttpClient& http) {
  std::uint64_t largest = 0;
  for (const HostPort& master : filer.settings().masters) {
    std::uint64_t sum = 0;
    for_each_value(http, master, "EcShards", [&](const nlohmann::json& count) {
      if (count.is_number_unsigned()) sum += count.get<std::uint32_t>();
    });
    largest = std::max(largest, sum);
  }
  return largest;
}

}  // namespace sw
