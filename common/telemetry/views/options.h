#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/options.h"
#include "common/net/url.h"

namespace sw::telemetry {

// How operators see a daemon. Both take the same options.
struct Options {
  std::optional<std::uint16_t> metrics_port;
  std::string metrics_ip;
  std::optional<std::uint16_t> admin_port;
  std::string admin_ip;
  std::string admin_token_file;
  std::string access_log;
  std::optional<Url> log_webhook;
  std::optional<Url> event_webhook;
  std::vector<HostPort> statsd_servers;
  std::vector<HostPort> dogstatsd_servers;
  bool dbus = true;

  // What no single option can tell.
  Status check() const;
};

void add_options(OptionTable& table, Options& options);

// For a daemon that commits files.
void add_event_options(OptionTable& table, Options& options);

struct Reloaded {
  std::vector<std::string> not_applied;  // the options that have changed, and take a restart
};

// For a reload: warns of each option that has changed, unless a running daemon can take it.
Reloaded warn_of_fixed_options(const OptionValues& running, const OptionValues& reread);

}  // namespace sw::telemetry
