#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/chunks/rdma/link.h"
#include "client/env/env.h"
#include "common/base/mutex.h"
#include "common/base/read_mostly.h"
#include "common/rdma/connection.h"

namespace sw {

// One client id's connections to one exporter: one on each route to each of its addresses, and more, up to a limit,
// once reads have had to share one. A route that fails is given up and tried again later, as long as another is left.
// Safe from any thread, but only one at a time may open or add queue pairs.
class ConnectionSet {
 public:
  static constexpr std::size_t kMaxRoutes = 32;

  // The pause before a route is tried again doubles between these two.
  static constexpr Duration kFirstPause = std::chrono::milliseconds(250);
  static constexpr Duration kMaxPause = std::chrono::seconds(30);

  struct Terms {
    HostPort server;  // the volume server's HTTP address, for the log
    rdma::ClientId client{};
    std::size_t queue_pairs = 1;  // in all, unless there are more routes
    Duration connect_timeout{};
  };

  // `connector` and `env` must outlive the set.
  ConnectionSet(Terms terms, rdma::Connector& connector, Env& env);

  // Call it first, with at least one address. Nothing if any was reached.
  std::optional<FallbackReason> open(const std::vector<HostPort>& endpoints);

  // Whether a route is due for another try; and whether add_queue_pairs() has that or anything else to do.
  bool route_is_due() const;
  bool can_add_queue_pairs() const { return route_is_due() || wants_more_; }

  // Makes the connections that are missing. `endpoints`, if not null, is what the exporter serves now.
  void add_queue_pairs(const std::vector<HostPort>* endpoints);

  // The address to get this needle's key for. Clients that reach the same addresses agree, and so share a region.
  HostPort endpoint_for(const FileId& id) const;

  // The addresses that are reached; and how many the exporter has.
  std::vector<HostPort> endpoints() const { return table_.get()->endpoints; }
  bool reaches(const HostPort& endpoint) const;
  std::size_t endpoints_known() const { return endpoints_known_; }

  // One READ, on the least busy connection to `endpoint`. Nothing on success.
  std::optional<FallbackReason> fetch(const HostPort& endpoint, const rdma::RemoteRange& source, Buffer& destination,
                                      Duration timeout);

  // Gives up the routes that have failed. Says why the whole set is unfit, if none would be left or a key was revoked,
  // which puts all keys in doubt. Does not wait.
  std::optional<FallbackReason> fault();

  std::string description() const;

 private:
  using ConnectionPtr = std::shared_ptr<rdma::Connection>;

  struct Route {
    rdma::Route way;
    std::vector<ConnectionPtr> connections SW_GUARDED_BY(&ConnectionSet::mutex_);  // none while it is down
    Instant next_attempt SW_GUARDED_BY(&ConnectionSet::mutex_);
    Instant connected SW_GUARDED_BY(&ConnectionSet::mutex_);
    unsigned failures SW_GUARDED_BY(&ConnectionSet::mutex_) = 0;
    bool reported_down SW_GUARDED_BY(&ConnectionSet::mutex_) = false;
  };

  struct Table {
    std::vector<HostPort> endpoints;
    std::vector<std::pair<HostPort, ConnectionPtr>> connections;
  };

  void learn(const std::vector<HostPort>& endpoints);
  Status connect(Route& route, Duration timeout);
  void restore(Route& route);
  Route* route_to_grow();

  // For open() and add_queue_pairs(), which can walk the list without the mutex, since only they add or remove a route.
  std::list<Route>& routes_to_connect() SW_NO_THREAD_SAFETY_ANALYSIS { return routes_; }

  void rest(Route& route) SW_REQUIRES(mutex_);
  void publish() SW_REQUIRES(mutex_);

  const Terms terms_;
  rdma::Connector& connector_;
  Env& env_;

  ReadMostly<Table> table_;
  std::atomic<bool> wants_more_ = false;
  std::atomic<std::size_t> endpoints_known_ = 0;

  mutable Mutex mutex_;
  std::list<Route> routes_ SW_GUARDED_BY(mutex_);
  std::atomic<std::size_t> max_wanted_;  // lowered when a further connection fails
};

}  // namespace sw
