#include "daemon/contact/topology.h"

#include <nlohmann/json.hpp>

#include "common/security/security.h"

namespace sw {
namespace {

constexpr Duration kTimeout = std::chrono::seconds(5);
constexpr std::size_t kLargestTopology = 16 * kMiB;

// A master's /dir/status nests its volume servers in data centres and racks; only they have the `key`.
void add_volume_servers(HttpClient& http, const HostPort& master, const char* key, std::set<HostPort>& servers) {
  HttpRequest request{.server = master, .target = "/dir/status", .stall_limit = kTimeout};
  auto response = http.send(request);
  // A cluster may have HTTPS on its volume servers only.
  request.plain = true;
  if (!response && current_security()->https) response = http.send(request);
  if (!response) return;
  const auto body = (*response)->text(kLargestTopology);
  if (!body) return;
  bool url_follows = false;
  const auto notice = [&](int /*depth*/, nlohmann::json::parse_event_t event, const nlohmann::json& item) {
    if (url_follows && item.is_string()) {
      if (const auto address = HostPort::parse(item.get<std::string>())) servers.insert(*address);
    }
    url_follows = event == nlohmann::json::parse_event_t::key && item == key;
    return true;
  };
  if (nlohmann::json::parse(*body, notice, false).is_discarded()) log::debug("master {} sent no topology", master);
}

}  // namespace

std::set<HostPort> list_volume_servers(const Settings& settings, const Filer& filer, HttpClient& http) {
  const char* const key = settings.volume_access == VolumeAccess::kPublicUrl ? "PublicUrl" : "Url";
  std::set<HostPort> servers;
  for (const auto& [server, exporter] : settings.rdma.exporters) servers.insert(server);
  for (const HostPort& master : filer.settings().masters) add_volume_servers(http, master, key, servers);
  return servers;
}

}  // namespace sw
