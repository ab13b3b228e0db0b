#include "client/chunks/rdma/connection_set.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/hash.h"
#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"

namespace sw {
namespace {

using Scope = FallbackReason::Scope;
using std::chrono::steady_clock;

constexpr Duration kMinTimeout = std::chrono::milliseconds(100);

// A route that has held for this long is forgiven its failures.
constexpr Duration kProbation = std::chrono::seconds(60);

std::string name_of(const rdma::Route& way) {
  return way.source.empty() ? way.peer.str() : fmt::format("{} from {}", way.peer, way.source);
}

// A revoked key outranks whatever it may have caused.
std::optional<Error> fault_among(const std::vector<std::shared_ptr<rdma::Connection>>& connections) {
  std::optional<Error> worst;
  for (const auto& connection : connections) {
    if (const auto cause = connection->fault(); cause && (!worst || cause->code == Errc::kDenied)) worst = cause;
  }
  return worst;
}

}  // namespace

ConnectionSet::ConnectionSet(Terms terms, rdma::Connector& connector, Env& env)
    : terms_(std::move(terms)), connector_(connector), env_(env), max_wanted_(terms_.queue_pairs) {}

std::optional<FallbackReason> ConnectionSet::open(const std::vector<HostPort>& endpoints) {
  learn(endpoints);
  std::optional<FallbackReason> first_failure;
  bool reached = false;
  Duration timeout = terms_.connect_timeout;
  for (Route& route : routes_to_connect()) {
    const Instant start = steady_clock::now();
    if (const Status made = connect(route, timeout); !made) {
      if (!first_failure) first_failure = FallbackReason::of_connecting(route.way.peer, made.error());
    } else if (!std::exchange(reached, true)) {
      // Reads are waiting, so a route that is much slower than this one is left to add_queue_pairs().
      timeout = std::min(timeout, std::max(kMinTimeout, 4 * (steady_clock::now() - start)));
    }
    if (current_interrupt().stop_requested()) break;
  }
  return reached ? std::nullopt : first_failure;
}

bool ConnectionSet::route_is_due() const {
  const Instant now = env_.clock.now();
  const MutexLock lock(mutex_);
  return std::ranges::any_of(routes_, [&](const Route& route) SW_REQUIRES(mutex_) {
    return route.connections.empty() && now >= route.next_attempt;
  });
}

void ConnectionSet::add_queue_pairs(const std::vector<HostPort>* endpoints) {
  if (endpoints != nullptr) learn(*endpoints);
  for (Route& route : routes_to_connect()) {
    if (!current_interrupt().stop_requested()) restore(route);
  }
  if (!wants_more_) return;
  for (Route* route = nullptr; !current_interrupt().stop_requested() && (route = route_to_grow()) != nullptr;) {
    if (const Status made = connect(*route, terms_.connect_timeout); !made) {
      log::debug("rdma: no further connection to {}: {}", name_of(route->way), made.error().message);
      max_wanted_ = table_.get()->connections.size();
    }
  }
  wants_more_ = false;
}

void ConnectionSet::learn(const std::vector<HostPort>& endpoints) {
  std::vector<rdma::Route> ways;
  for (const HostPort& endpoint : endpoints)
    std::ranges::copy(connector_.routes_to(endpoint), std::back_inserter(ways));

  const MutexLock lock(mutex_);
  endpoints_known_ = endpoints.size();
  routes_.remove_if([&](const Route& route) SW_REQUIRES(mutex_) {
    return route.connections.empty() && std::ranges::count(ways, route.way) == 0;
  });
  for (const rdma::Route& way : ways) {
    if (routes_.size() < kMaxRoutes && std::ranges::count(routes_, way, &Route::way) == 0) routes_.push_back({way});
  }
}

Status ConnectionSet::connect(Route& route, Duration timeout) {
  SW_ASSIGN(auto queue_pair, connector_.connect(route.way, terms_.client, timeout));
  const MutexLock lock(mutex_);
  if (route.connections.empty()) route.connected = env_.clock.now();
  route.connections.push_back(std::make_shared<rdma::Connection>(std::move(queue_pair)));
  publish();
  return {};
}

void ConnectionSet::restore(Route& route) {
  MutexLock lock(mutex_);
  if (!route.connections.empty() || env_.clock.now() < route.next_attempt) return;
  lock.unlock();
  const Status made = connect(route, terms_.connect_timeout);
  lock.lock();

  if (!made) {
    if (!std::exchange(route.reported_down, true)) {
      log::info("RDMA to {} goes without {}: {}", terms_.server, name_of(route.way), made.error().message);
    }
    rest(route);
  } else if (!route.connections.empty()) {
    route.reported_down = false;
    log::info("RDMA to {} also uses {} ({})", terms_.server, name_of(route.way), route.connections[0]->description());
  }
}

// The live route with the fewest connections; null if there are enough.
ConnectionSet::Route* ConnectionSet::route_to_grow() {
  const MutexLock lock(mutex_);
  Route* thinnest = nullptr;
  std::size_t total = 0;
  for (Route& route : routes_) {
    const std::size_t count = route.connections.size();
    total += count;
    if (count > 0 && (thinnest == nullptr || count < thinnest->connections.size())) thinnest = &route;
  }
  return total < max_wanted_ ? thinnest : nullptr;
}

HostPort ConnectionSet::endpoint_for(const FileId& id) const {
  const auto table = table_.get();
  return table->endpoints[stable_hash("", {raw(id.needle)}) % table->endpoints.size()];
}

bool ConnectionSet::reaches(const HostPort& endpoint) const {
  const auto table = table_.get();
  return std::ranges::count(table->endpoints, endpoint) > 0;
}

std::optional<FallbackReason> ConnectionSet::fetch(const HostPort& endpoint, const rdma::RemoteRange& source,
                                                   Buffer& destination, Duration timeout) {
  auto table = table_.get();
  const std::size_t count = table->connections.size();
  // Each thread starts its search at a connection of its own, which it then rarely has to share.
  static std::atomic<std::size_t> threads = 0;
  thread_local const std::size_t home = threads++;
  rdma::Connection* best = nullptr;
  std::size_t least_busy = 0;
  for (std::size_t step = 0; step < count && (best == nullptr || least_busy > 0); ++step) {
    const auto& [peer, connection] = table->connections[(home + step) % count];
    if (peer != endpoint) continue;
    if (const std::size_t load = connection->load(); best == nullptr || load < least_busy) {
      best = connection.get();
      least_busy = load;
    }
  }
  if (best == nullptr) return FallbackReason{Scope::kRoute, {Errc::kUnavailable, "connection lost"}};
  if (least_busy > 0 && count < max_wanted_ && !wants_more_) wants_more_ = true;

  const telemetry::Waiting waiting(env_.stats, telemetry::Wait::kRdmaRead);
  auto fallback = FallbackReason::of_transfer(*best, best->read(source, destination, timeout));
  if (fallback && fallback->scope != Scope::kRead && !fault()) fallback->scope = Scope::kRoute;
  return fallback;
}

std::optional<FallbackReason> ConnectionSet::fault() {
  const MutexLock lock(mutex_);
  std::vector<std::pair<Route*, Error>> broken;
  std::size_t up = 0;
  for (Route& route : routes_) {
    up += route.connections.empty() ? 0 : 1;
    const auto cause = fault_among(route.connections);
    if (cause && cause->code == Errc::kDenied) return FallbackReason::of_connection(Scope::kConnection, *cause);
    if (cause) broken.emplace_back(&route, *cause);
  }
  if (broken.empty()) return std::nullopt;
  if (broken.size() == up) return FallbackReason::of_connection(Scope::kConnection, broken.front().second);

  for (const auto& [route, cause] : broken) {
    if (env_.clock.now() - route->connected >= kProbation) route->failures = 0;
    const std::string line = fmt::format("RDMA to {} goes without {}: {}; trying it again later", terms_.server,
                                         name_of(route->way), cause.message);
    if (route->failures == 0) {
      log::warning("{}", line);
    } else {
      log::info("{}", line);
    }
    route->reported_down = true;
    route->connections.clear();
    rest(*route);
  }
  publish();
  return std::nullopt;
}

std::string ConnectionSet::description() const {
  const MutexLock lock(mutex_);
  std::vector<std::string> parts;
  for (const Route& route : routes_) {
    if (route.connections.empty()) continue;
    parts.push_back(fmt::format("{} ({})", name_of(route.way), route.connections[0]->description()));
  }
  return fmt::to_string(fmt::join(parts, " and "));
}

void ConnectionSet::rest(Route& route) {
  route.next_attempt = env_.clock.now() + doubled_pause(kFirstPause, route.failures++, kMaxPause);
}

void ConnectionSet::publish() {
  Table table;
  for (const Route& route : routes_) {
    const HostPort& peer = route.way.peer;
    if (!route.connections.empty() && std::ranges::count(table.endpoints, peer) == 0) table.endpoints.push_back(peer);
    for (const ConnectionPtr& connection : route.connections) table.connections.emplace_back(peer, connection);
  }
  std::ranges::sort(table.endpoints);
  table_.set(std::move(table));
}

}  // namespace sw
