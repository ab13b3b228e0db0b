#include "daemon/contact/topology.h"

#include <nlohmann/json.hpp>

#include "common/security/security.h"

namespace sw {
namespace {

constexpr Duration kTimeout = std::chrono::seconds(5);
constexpr std::size_t kLargestTopology = 16 * kMiB;

// A master's /dir/status nests its volume servers in data centres and racks; only they have the `key`.
void for_each_value(HttpClient& http, const HostPort& master, const char* key,
                    const std::function<void(const nlohmann::json&)>& visit) {
  HttpRequest request{.server = master, .target = "/dir/status", .stall_limit = kTimeout};
  auto response = http.send(request);
  // A cluster may have HTTPS on its volume servers only.
  request.plain = true;
  if (!response && current_security()->https) response = http.send(request);
  if (!response) return;
  const auto body = (*response)->text(kLargestTopology);
  if (!body) return;
  bool value_follows = false;
  const auto notice = [&](int /*depth*/, nlohmann::json::parse_event_t event, const nlohmann::json& item) {
    if (value_follows) visit(item);
    value_follows = event == nlohmann::json::parse_event_t::key && item == key;
    return true;
  };
  if (nlohmann::json::parse(*body, notice, false).is_discarded()) log::debug("master {} sent no topology", master);
}

}  // namespace

std::set<HostPort> list_volume_servers(const Settings& settings, const Filer& filer, HttpClient& http) {
  const char* const key = settings.volume_access == VolumeAccess::kPublicUrl ? "PublicUrl" : "Url";
  std::set<HostPort> servers;
  for (const auto& [server, exporter] : settings.rdma.exporters) servers.insert(server);
  for (const HostPort& master : filer.settings().masters) {
    for_each_value(http, master, key, [&](const nlohmann::json& url) {
      if (!url.is_string()) return;
      if (const auto address = HostPort::parse(url.get<std::string>())) servers.insert(*address);
    });
  }
  return servers;
}

std::uint64_t count_erasure_shards(const Filer& filer, HttpClient& http) {
  std::uint64_t most = 0;
  for (const HostPort& master : filer.settings().masters) {
    std::uint64_t sum = 0;
    for_each_value(http, master, "EcShards", [&](const nlohmann::json& count) {
      if (count.is_number_unsigned()) sum += count.get<std::uint32_t>();
    });
    most = std::max(most, sum);
  }
  return most;
}

}  // namespace sw
