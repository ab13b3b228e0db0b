#include "daemon/transport/rdma/rdma_reader.h"

#include <mutex>
#include <thread>
#include <vector>

#include "common/base/interrupt.h"
#include "common/base/parse.h"
#include "common/base/thread_pool.h"
#include "common/seaweed/server_address.h"
#include "daemon/transport/rdma/server_path.h"

namespace sw {
namespace {

constexpr std::size_t kMostBackgroundThreads = 32;

// A server that has not been read for this long loses its connection, and is probed no more.
constexpr Duration kForgetAfter = std::chrono::minutes(10);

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

class RdmaReader final : public DirectReader {
 public:
  RdmaReader(RdmaReaderOptions options, std::unique_ptr<rdma::Connector> connector, const Clock& clock)
      : options_(std::move(options)),
        connector_(std::move(connector)),
        clock_(clock),
        background_("rdma-probe", kMostBackgroundThreads),
        tender_([this](const std::stop_token& stop) { tend_until(stop); }) {}

  Status read(const DirectRead& request, Buffer& destination) override {
    if (!destination.pooled() || destination.size() != request.wanted.range.length || request.wanted.range.empty()) {
      return Error{Errc::kInvalid, "no registered buffer"};
    }
    return path_to(request.server)->read(request, destination);
  }

  Status connect(const HostPort& server) override { return path_to(server)->connect(); }

 private:
  std::shared_ptr<ServerPath> path_to(const HostPort& server) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<ServerPath>& path = paths_[server];
    if (!path) {
      const PathContext context{*connector_,           background_,       clock_, options_.connect_timeout,
                                options_.read_timeout, bind_vendor_client};
      path = std::make_shared<ServerPath>(server, make_control_client(exporter_of(server)), context);
    }
    return path;
  }

  Result<HostPort> exporter_of(const HostPort& server) const {
    if (const auto named = options_.exporters.find(without_case(server)); named != options_.exporters.end()) {
      return named->second;
    }
    if (const auto port = offset_port(server.port, kExporterPortOffset)) return HostPort{server.host, *port};
    return fail(Errc::kUnavailable, "{} + {} is not a port; give the exporter's address with --rdma.exporter",
                server.port, kExporterPortOffset);
  }

  void tend_until(const std::stop_token& stop) {
    name_this_thread("rdma-tend");
    const InterruptScope scope(stop);
    while (interruptible_sleep(ServerPath::kFirstPause)) {
      for (const auto& path : take_stock()) path->tend();
    }
  }

  // Forgets the paths that are out of use, and returns the rest.
  std::vector<std::shared_ptr<ServerPath>> take_stock() {
    const Instant now = clock_.now();
    std::vector<std::shared_ptr<ServerPath>> kept;
    const std::lock_guard lock(mutex_);
    std::erase_if(paths_, [&](const auto& entry) { return now - entry.second->last_used() > kForgetAfter; });
    kept.reserve(paths_.size());
    for (const auto& [server, path] : paths_) kept.push_back(path);
    return kept;
  }

  const RdmaReaderOptions options_;
  const std::unique_ptr<rdma::Connector> connector_;
  const Clock& clock_;

  std::mutex mutex_;
  std::map<HostPort, std::shared_ptr<ServerPath>> paths_;

  // Last, so that they stop first.
  ThreadPool background_;
  std::jthread tender_;
};

}  // namespace

void add_rdma_reader_options(OptionTable& table, RdmaReaderOptions& options) {
  rdma::add_fabric_options(table, options.fabric);
  table.add({"rdma.connect-timeout", "TIME", format_duration(options.connect_timeout),
             "How long the first read from a server waits for its RDMA connection"},
            options.connect_timeout, parse_timeout);
  table.add({"rdma.read-timeout", "TIME", format_duration(options.read_timeout),
             "How long a control call may take, or a READ may stall, before HTTP is used"},
            options.read_timeout, parse_timeout);
  table.add({"rdma.exporter", "VOLUME_ADDR=HOST:PORT", "",
             "Where a volume server's exporter is, if not at its HTTP port + 20000; may be repeated"},
            [&options](std::string_view text) { return add_exporters(text, options.exporters); });
}

Result<std::unique_ptr<DirectReader>> make_rdma_reader(const RdmaReaderOptions& options, BufferPool& pool,
                                                       const Clock& clock) {
  SW_ASSIGN(auto connector, rdma::Connector::open(options.fabric, pool.arena(), options.read_timeout));
  return std::make_unique<RdmaReader>(options, std::move(connector), clock);
}

}  // namespace sw
