#include "client/chunks/rdma/reader_options.h"

#include <string>
#include <vector>

#include "common/base/parse.h"
#include "common/seaweed/server_address.h"

namespace sw {
namespace {

constexpr std::size_t kMaxQueuePairs = 32;

HostPort without_case(const HostPort& address) {
  return {lowercase(address.host), address.port};
}

Result<Duration> parse_timeout(std::string_view text) {
  return parse_duration(text, std::chrono::milliseconds(1), std::chrono::minutes(5));
}

Status add_exporters(std::string_view text, std::map<HostPort, HostPort>& exporters) {
  const std::vector<std::string> pairs = split_list(text);
  const Error malformed =
      fail(Errc::kInvalid, "\"{}\" is not VOLUME_ADDR=HOST:PORT; write it like 10.0.0.6:8080=10.0.0.6:28080", text);
  if (pairs.empty()) return malformed;
  for (const std::string& pair : pairs) {
    const std::vector<std::string> sides = split_list(pair, '=');
    if (sides.size() != 2) return malformed;
    SW_ASSIGN(const HostPort server, HostPort::parse(sides[0]));
    SW_ASSIGN(exporters[without_case(server)], HostPort::parse(sides[1]));
  }
  return {};
}

}  // namespace

Result<HostPort> RdmaReaderOptions::exporter_of(const HostPort& server) const {
  if (const auto named = exporters.find(without_case(server)); named != exporters.end()) return named->second;
  if (const auto port = offset_port(server.port, kExporterPortOffset)) return HostPort{server.host, *port};
  return fail(Errc::kUnavailable, "{} + {} is not a port; give the exporter's address with --rdma.exporter",
              server.port, kExporterPortOffset);
}

void add_rdma_reader_options(OptionTable& table, RdmaReaderOptions& options) {
  rdma::add_fabric_options(table, options.fabric);
  table.add({"rdma.connect-timeout", "TIME", format_duration(options.connect_timeout),
             "How long the first read from a server waits for its RDMA connection"},
            options.connect_timeout, parse_timeout);
  table.add({"rdma.read-timeout", "TIME", format_duration(options.read_timeout),
             "How long a control call may take, or a READ may stall, before HTTP is used"},
            options.read_timeout, parse_timeout);
  table.add({"rdma.queue-pairs", "N", std::to_string(options.queue_pairs),
             "How many connections to one server concurrent reads may spread over; each route gets one anyway"},
            options.queue_pairs, [](std::string_view text) { return parse_number(text, 1, kMaxQueuePairs); });
  table.add({"rdma.exporter", "VOLUME_ADDR=HOST:PORT", "",
             "Where a volume server's exporter is, if not at its HTTP port + 20000; may be repeated"},
            [&options](std::string_view text) { return add_exporters(text, options.exporters); });
}

}  // namespace sw
