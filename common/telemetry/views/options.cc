#include "common/telemetry/views/options.h"

#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw::telemetry {
namespace {

constexpr std::size_t kMaxStatsdServers = 16;

// A mount's daemon does not run in the directory where the mount was asked for.
Result<std::string> parse_file(std::string_view text) {
  if (text.empty() || text.starts_with('/')) return std::string(text);
  return fail(Errc::kInvalid, "'{}' is not an absolute path; start it with /", text);
}

// So that a mount can turn off what the config file turns on for all.
Result<std::optional<std::uint16_t>> parse_port_or_none(std::string_view text) {
  if (trim(text) == "0") return std::nullopt;
  SW_ASSIGN(const std::uint16_t port, parse_port(text));
  return port;
}

Status add_servers(std::string_view list, std::vector<HostPort>& servers) {
  for (const std::string& item : split_list(list)) {
    SW_ASSIGN(servers.emplace_back(), HostPort::parse(item));
  }
  if (servers.size() <= kMaxStatsdServers) return {};
  return fail(Errc::kInvalid, "too many servers; give up to {}", kMaxStatsdServers);
}

}  // namespace

Status Options::check() const {
  if (admin_port && admin_token_file.empty()) {
    return Error{Errc::kInvalid, "--admin-port needs a token; put one in a file, and add --admin-token-file FILE"};
  }
  if (admin_port && admin_port == metrics_port) {
    return Error{Errc::kInvalid, "--admin-port and --metrics-port are the same; give each a port of its own"};
  }
  return {};
}

void add_options(OptionTable& table, Options& options) {
  table.add({"metrics-port", "PORT", "", "Serve /metrics for Prometheus, and /healthz; 0 for none"},
            options.metrics_port, parse_port_or_none);
  table.add({"metrics-ip", "HOST", "0.0.0.0", "Where --metrics-port listens"}, options.metrics_ip, parse_host);
  table.add({"admin-port", "PORT", "", "Serve /rc-sessions and /healthz; 0 for none"}, options.admin_port,
            parse_port_or_none);
  table.add({"admin-ip", "HOST", "127.0.0.1", "Where --admin-port listens"}, options.admin_ip, parse_host);
  table.add({"admin-token-file", "FILE", "", "Holds the bearer token that /rc-sessions asks for"},
            options.admin_token_file, parse_file);
  table.add({"access-log", "FILE", "", "Append a line of JSON for each transfer"}, options.access_log, parse_file);
  table.add({"log-webhook-url", "URL", "", "POST each such line here"}, options.log_webhook, Url::parse);
  table.add({"metrics-statsd-servers", "HOST:PORT", "", "Count transfers at these StatsD servers; a list"},
            [&options](std::string_view list) { return add_servers(list, options.statsd_servers); });
  table.add({"metrics-dogstatsd-servers", "HOST:PORT", "", "The same, with DogStatsD's tags"},
            [&options](std::string_view list) { return add_servers(list, options.dogstatsd_servers); });
  table.add({"dbus", "", "true", "Join the system bus, if there is one"}, options.dbus, parse_bool);
}

void add_event_options(OptionTable& table, Options& options) {
  table.add({"event-webhook-url", "URL", "", "POST an S3-style ObjectCreated:Put event for each commit"},
            options.event_webhook, Url::parse);
}

Reloaded warn_of_fixed_options(const OptionValues& running, const OptionValues& reread) {
  Reloaded reloaded;
  for (const std::string& name : changed_options(running, reread)) {
    if (name == "log-level" || name == "security") continue;
    log::warning("{} has changed, which takes a restart", name);
    reloaded.not_applied.push_back(name);
  }
  return reloaded;
}

}  // namespace sw::telemetry
