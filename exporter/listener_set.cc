#include "exporter/listener_set.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "exporter/verbs_fabric.h"

namespace sw::exporter {
namespace {

constexpr const char* kMemlockCure = "raise it with `ulimit -l unlimited` or LimitMEMLOCK=infinity, and restart";

}  // namespace

ListenerSet::ListenerSet(ListenerOptions options, Admission admission, PinBudget budget, Exporter& exporter)
    : options_(std::move(options)), admission_(std::move(admission)), budget_(budget), exporter_(exporter) {
  for (const HostPort& address : options_.addresses) bindings_.emplace_back().address = address;
}

// Each listener's thread looks at every binding.
ListenerSet::~ListenerSet() {
  for (Binding& binding : bindings_) binding.listener.reset();
}

void ListenerSet::maintain() {
  for (Binding& binding : bindings_) {
    if (binding.lost) abandon(binding);
  }
  rdma::Device::close_unplugged();

  bool bound_one = false;
  std::vector<std::string> new_failures;
  for (Binding& binding : bindings_) {
    if (binding.listener) continue;
    const Status status = bind(binding);
    bound_one |= status.ok();
    const std::string failure = status ? "" : status.error().message;
    if (std::exchange(binding.failure, failure) != failure && !status) new_failures.push_back(failure);
  }

  const bool serving = exporter_.endpoints().ok();
  for (const std::string& failure : new_failures) {
    exporter_.explain_outage(failure);
    log::warning("RDMA listener not bound: {}. Until it is, {}; still trying", failure,
                 serving ? "reads use the other addresses" : "reads are not eligible and go by HTTP");
  }
  if (bound_one) log::info("RDMA listener active");
}

std::string ListenerSet::state() const {
  std::vector<std::string> bound;
  for (const Binding& binding : bindings_) {
    if (!binding.listener) continue;
    bound.push_back(fmt::format("{} ({})", binding.listener->address(), binding.listener->device()->name()));
  }
  if (bound.empty()) return "no RDMA listener, so reads go by HTTP: " + bindings_.front().failure;
  return fmt::format("serving RDMA on {}", fmt::join(bound, ", "));
}

Status ListenerSet::bind(Binding& binding) {
  auto bound = rdma::Listener::bind(binding.address, options_.fabric);
  if (bound.failed_with(Errc::kExists) && options_.any_port_will_do) {
    bound = rdma::Listener::bind({binding.address.host, 0}, options_.fabric);
  }
  SW_ASSIGN(auto listener, std::move(bound));
  if (budget_.bytes < kMinPinBudget) return fail(Errc::kNoSpace, "the memlock limit is too low; {}", kMemlockCure);

  SW_TRY(listener->listen({
      .admit = [this](const HostPort& peer, std::size_t open_from_host,
                      std::size_t open_in_all) { return admission_.judge(peer.host, open_from_host, open_in_all); },
      .refused = [&binding](const HostPort& peer, const Error& cause) { binding.refusals.note(peer, cause); },
      .connected =
          [this, &binding](ClientId client) {
            const MutexLock lock(mutex_);
            binding.clients.insert(client);
          },
      .disconnected =
          [this, &binding](ClientId client) {
            MutexLock lock(mutex_);
            binding.clients.extract(client);
            lock.unlock();
            release_if_gone(client);
          },
      .lost =
          [&binding](const Error& cause) {
            log::warning("RDMA listener lost: {}", cause.message);
            binding.lost = true;
          },
  }));
  log::info("RDMA listener bound on {}", listener->address());

  binding.fabric = std::make_shared<VerbsFabric>(*listener);
  log::info("device {}, pin budget {}, {}", listener->device()->name(), format_size(budget_.bytes),
            binding.fabric->copies() ? "regions are private copies: this kernel can't pin a read-only file mapping"
                                     : "regions are shared mappings, with no copy");
  if (budget_.cut_by_memlock) {
    log::warning("the memlock limit cuts the pin budget to {}; {}", format_size(budget_.bytes), kMemlockCure);
  }
  exporter_.attach(binding.fabric);
  binding.listener = std::move(listener);
  return {};
}

void ListenerSet::abandon(Binding& binding) {
  exporter_.explain_outage("the listener was lost");
  exporter_.detach(*binding.fabric);
  binding.fabric.reset();
  binding.listener.reset();
  binding.lost = false;

  MutexLock lock(mutex_);
  const auto clients = std::exchange(binding.clients, {});
  lock.unlock();
  for (const ClientId client : clients) release_if_gone(client);
}

void ListenerSet::release_if_gone(ClientId client) {
  MutexLock lock(mutex_);
  const auto has_client = [&](const Binding& binding) SW_REQUIRES(mutex_) { return binding.clients.contains(client); };
  if (std::ranges::any_of(bindings_, has_client)) return;
  lock.unlock();
  exporter_.release_all(client);
}

}  // namespace sw::exporter
