#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <string>
#include <unordered_set>

#include "common/base/mutex.h"
#include "common/base/result.h"
#include "common/rdma/listener.h"
#include "exporter/exporter.h"
#include "exporter/options.h"
#include "exporter/pin_budget.h"

namespace sw::exporter {

// Keeps an RDMA listener bound on each address and attached to the exporter, which must outlive it. Ends a client's
// leases with its last connection. For one thread at a time.
class ListenerSet {
 public:
  ListenerSet(ListenerOptions options, Admission admission, PinBudget budget, Exporter& exporter);
  ~ListenerSet();

  // Binds where there is no listener or it was lost. Call it regularly: a failure is logged only when it is a new one.
  void maintain();

  // Which listeners are up, in one line for people.
  std::string state() const;

 private:
  struct Binding {
    HostPort address;
    std::string failure;
    std::atomic<bool> lost = false;
    std::unordered_multiset<ClientId> clients SW_GUARDED_BY(&ListenerSet::mutex_);  // one for each connection
    RefusalLog refusals{"an RDMA"};                                                 // for the listener's thread
    std::shared_ptr<Fabric> fabric;
    std::unique_ptr<rdma::Listener> listener;
  };

  Status bind(Binding& binding);
  void abandon(Binding& binding);
  void release_if_gone(ClientId client);

  const ListenerOptions options_;
  const Admission admission_;
  const PinBudget budget_;
  Exporter& exporter_;

  Mutex mutex_;
  std::list<Binding> bindings_;
};

}  // namespace sw::exporter
