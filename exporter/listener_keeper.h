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
class ListenerKeeper {
 public:
  ListenerKeeper(ListenerOptions options, Admission admission, PinBudget budget, Exporter& exporter);
  ~ListenerKeeper();

  // Binds where there is no listener or it was lost. Call it regularly: a failure is logged only when it is a new one.
  void tend();

  // Which listeners are up, in one line for people.
  std::string state() const;

 private:
  struct Post {
    HostPort address;
    std::string failure;
    std::atomic<bool> lost = false;
    std::unordered_multiset<ClientId> clients SW_GUARDED_BY(&ListenerKeeper::mutex_);  // one for each connection
    RefusalLog refusals{"an RDMA"};                                                    // for the listener's thread
    std::shared_ptr<Fabric> fabric;
    std::unique_ptr<rdma::Listener> listener;
  };

  Status bind(Post& post);
  void abandon(Post& post);
  void release_if_gone(ClientId client);

  const ListenerOptions options_;
  const Admission admission_;
  const PinBudget budget_;
  Exporter& exporter_;

  Mutex mutex_;
  std::list<Post> posts_;
};

}  // namespace sw::exporter
