#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "common/base/result.h"
#include "common/rdma/listener.h"
#include "exporter/exporter.h"
#include "exporter/options.h"
#include "exporter/pin_budget.h"

namespace sw::exporter {

// Keeps an RDMA listener bound and attached to the exporter, which must outlive it. For one thread at a time.
class ListenerKeeper {
 public:
  ListenerKeeper(ListenerOptions options, PinBudget budget, Exporter& exporter);

  // Binds if there is no listener or it was lost. Call it regularly: a failure is logged only when it is a new one.
  void tend();

  // Whether the listener is up, in one line for people.
  std::string state() const;

 private:
  Status bind();

  const ListenerOptions options_;
  const PinBudget budget_;
  Exporter& exporter_;

  std::string last_failure_;
  std::atomic<bool> lost_ = false;
  std::unique_ptr<rdma::Listener> listener_;
};

}  // namespace sw::exporter
