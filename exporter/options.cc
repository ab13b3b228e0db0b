#include "exporter/options.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "common/base/config_file.h"
#include "common/base/options.h"
#include "common/base/parse.h"
#include "common/base/small_file.h"
#include "common/seaweed/server_address.h"
#include "exporter/pin_budget.h"
#include "exporter/volume_files.h"

namespace sw::exporter {
namespace {

using namespace std::chrono_literals;

constexpr std::uint16_t kDefaultRdmaPort = 18516;

// The addresses as typed, before the defaults that depend on one another.
struct Addresses {
  std::string ip;
  std::optional<std::string> bind_ip;
  std::vector<std::string> rdma_ips;
  std::uint16_t port = 0;
  std::optional<std::uint16_t> grpc_port;
  std::optional<std::uint16_t> volume_grpc_port;
  std::optional<std::uint16_t> rdma_port;
};

Result<std::string> parse_directory(std::string_view text) {
  std::string path(text);
  constexpr const char* kCure = "name the volume server's directory, as this process sees it";
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || (S_ISDIR(status.st_mode) && ::access(path.c_str(), X_OK) != 0)) {
    if (errno == EACCES) return Error{Errc::kInvalid, unreadable(path, errno).message};
    return fail(Errc::kInvalid, "{}; {}", system_error(fmt::format("'{}'", text), errno).message, kCure);
  }
  if (!S_ISDIR(status.st_mode)) return fail(Errc::kInvalid, "'{}' is not a directory; {}", text, kCure);
  return path;
}

Status add_hosts(std::string_view list, std::vector<std::string>& hosts) {
  const std::vector<std::string> items = split_list(list);
  if (items.empty()) return Error{Errc::kInvalid, "no address is given; write it like 192.168.7.6,192.168.8.6"};
  for (const std::string& item : items) {
    SW_ASSIGN(std::string host, parse_host(item));
    if (std::ranges::find(hosts, host) == hosts.end()) hosts.push_back(std::move(host));
  }
  if (hosts.size() <= ListenerOptions::kMaxAddresses) return {};
  return fail(Errc::kInvalid, "too many addresses; give at most {}", ListenerOptions::kMaxAddresses);
}

Result<Scope> parse_scope(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "needle") return Scope::kNeedle;
  if (word == "volume") return Scope::kVolume;
  return fail(Errc::kInvalid, "\"{}\" is not a scope; write needle or volume", text);
}

void add_address_options(OptionTable& table, Addresses& typed) {
  table.add({"ip", "HOST", "", "The volume server's -ip (required)"}, typed.ip, parse_host);
  table.add({"port", "PORT", "8080", "The volume server's HTTP port"}, typed.port, parse_port);
  table.add({"ip.bind", "HOST", "", "Where the control plane listens (default: --ip)"}, typed.bind_ip, parse_host);
  table.add({"grpc.port", "PORT", "", "The control plane's port (default: --port + 20000)"}, typed.grpc_port,
            parse_port);
  table.add({"volume.grpc.port", "PORT", "", "The volume server's gRPC port (default: --port + 10000)"},
            typed.volume_grpc_port, parse_port);
  table.add({"rdma.ip", "HOST[,HOST]", "", "This machine's address on each RDMA device to use (default: --ip)"},
            [&typed](std::string_view list) { return add_hosts(list, typed.rdma_ips); });
  table.add({"rdma.port", "PORT", "", "The RDMA port (default: 18516, or a free one if that is taken)"},
            typed.rdma_port, parse_port);
}

void add_other_options(OptionTable& table, Options& options) {
  table.add({"dir", "DIR[,DIR]", "", "The volume server's data directories (required)"},
            [&options](std::string_view list) -> Status {
              for (const std::string& item : split_list(list)) {
                SW_ASSIGN(auto directory, parse_directory(item));
                options.directories.data.push_back(std::move(directory));
              }
              return {};
            });
  table.add({"dir.idx", "DIR", "", "The volume server's index directory, if it has one"}, options.directories.index,
            [](std::string_view text) { return text.empty() ? any_text(text) : parse_directory(text); });
  table.add({"allow", "CIDR[,CIDR]", "", "The networks that may connect, by gRPC and by RDMA (default: all)"},
            [&options](std::string_view list) { return options.admission.allow(list); });
  table.add({"connections-per-address", "N", std::to_string(options.admission.per_address),
             "How many connections one client address may have to each listener"},
            options.admission.per_address,
            [](std::string_view text) { return parse_number(text, 1, Admission::kMaxConnections); });
  table.add({"security", "FILE", "", "The cluster's security.toml, or none (default: where weed looks for it)"},
            options.security_file, any_text);
  table.add({"rdma.enabled", "", "true", "With false, refuse every read"}, options.rdma_enabled, parse_bool);
  table.add({"rdma.scope", "SCOPE", "needle", "What one key opens: a needle, or on a trusted fabric its whole volume"},
            options.scope, parse_scope);
  table.add({"rdma.pin-budget", "SIZE", "", "The most memory to pin (default: a quarter of it, within memlock)"},
            options.pin_budget,
            [](std::string_view text) { return parse_size(text, kMinPinBudget, 1024 * 1024 * kGiB); });
  table.add({"rdma.lease", "TIME", "10s", "How long a client may use a key"}, options.lease,
            [](std::string_view text) { return parse_duration(text, 100ms, 1h); });
  table.add({"rdma.read-timeout", "TIME", "2s", "The clients' READ timeout: a key outlives its lease by this much"},
            options.read_timeout, [](std::string_view text) { return parse_duration(text, 1ms, 10min); });
  rdma::add_fabric_options(table, options.listener.fabric);
  table.add({"log-level", "LEVEL", "info", "trace, debug, info, warning or error"}, options.log_level,
            log::parse_level);
}

Result<std::uint16_t> port_or_default(std::optional<std::uint16_t> given, std::string_view option,
                                      std::uint16_t http_port, int offset) {
  if (const auto port = given ? given : offset_port(http_port, offset)) return *port;
  return fail(Errc::kInvalid, "--port {} + {} is not a port; give --{}", http_port, offset, option);
}

Status settle_addresses(const Addresses& typed, Options& options) {
  if (typed.ip.empty()) return Error{Errc::kInvalid, "--ip is missing; give the volume server's own -ip, see --help"};
  SW_ASSIGN(const auto own_port, port_or_default(typed.grpc_port, "grpc.port", typed.port, kExporterPortOffset));
  SW_ASSIGN(const auto volume_port,
            port_or_default(typed.volume_grpc_port, "volume.grpc.port", typed.port, kGrpcPortOffset));
  options.control_plane = {typed.bind_ip.value_or(typed.ip), own_port};
  options.volume_server_grpc = {typed.ip, volume_port};
  options.volume_server_http = {typed.ip, typed.port};
  const std::uint16_t rdma_port = typed.rdma_port.value_or(kDefaultRdmaPort);
  for (const std::string& host : typed.rdma_ips.empty() ? std::vector{typed.ip} : typed.rdma_ips) {
    options.listener.addresses.push_back({host, rdma_port});
  }
  options.listener.any_port_will_do = rdma_port == kDefaultRdmaPort;
  return {};
}

Result<OptionValues> read_config(const OptionTable& table, const std::string& file) {
  const auto text = read_small_file(file);
  if (!text) return fail(Errc::kInvalid, "{}; --config needs a file of KEY=value lines", text.error().message);
  OptionValues keys;
  for (const auto& [key, parsed, place] : parse_config(*text, file)) {
    SW_ASSIGN(const std::string value, parsed);
    const OptionTable::Spec* const spec = table.find(key);
    if (spec == nullptr) {
      const auto meant = table.suggest(key);
      return fail(Errc::kInvalid, "{}: unknown key {}; {}", place, key,
                  meant ? fmt::format("did you mean {}?", *meant) : "--help lists the options");
    }
    if (spec->name == "config") return fail(Errc::kInvalid, "{}: one config file can't name another", place);
    if (!value.empty()) keys.push_back({spec->name, value, fmt::format("{}: {}", place, key)});
  }
  return keys;
}

}  // namespace

Result<std::optional<Options>> Options::parse(int argc, const char* const* argv) {
  Options options;
  Addresses typed;
  OptionTable table(kProgram,
                    "Lets clients read a SeaweedFS volume server's needles by RDMA. Run it beside that server.");
  add_address_options(table, typed);
  add_other_options(table, options);
  telemetry::add_options(table, options.ops);
  table.add({"config", "FILE", "", "A file of KEY=value lines, such as RDMA_IP=10.1.0.6; flags override it"},
            [](std::string_view) { return Status(); });
  SW_ASSIGN(const auto flags, table.read_command_line(argc, argv));
  if (!flags) return std::nullopt;
  OptionValues keys;
  if (const auto file = last_value(*flags, "config")) {
    SW_ASSIGN(keys, read_config(table, *file));
  }
  options.given = overlay(keys, *flags);
  SW_TRY(table.apply(options.given));
  SW_TRY(options.ops.check());

  SW_TRY(settle_addresses(typed, options));
  if (options.directories.data.empty()) {
    return Error{Errc::kInvalid, "--dir is missing; give the volume server's data directories, see --help"};
  }
  return options;
}

}  // namespace sw::exporter
