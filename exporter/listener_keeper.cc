#include "exporter/listener_keeper.h"

#include "common/base/log.h"
#include "common/base/parse.h"
#include "exporter/verbs_fabric.h"

namespace sw::exporter {
namespace {

constexpr const char* kMemlockCure = "raise it with `ulimit -l unlimited` or LimitMEMLOCK=infinity, and restart";

}  // namespace

ListenerKeeper::ListenerKeeper(ListenerOptions options, PinBudget budget, Exporter& exporter)
    : options_(std::move(options)), budget_(budget), exporter_(exporter) {}

void ListenerKeeper::tend() {
  if (lost_) {
    exporter_.detach("the listener was lost");
    listener_.reset();
    lost_ = false;
  }
  if (listener_) return;

  const Status status = bind();
  const std::string failure = status ? "" : status.error().message;
  if (std::exchange(last_failure_, failure) == failure || status) return;
  exporter_.detach(failure);
  log::warning("RDMA listener not bound: {}. Until it is, reads are not eligible and go by HTTP; still trying",
               failure);
}

std::string ListenerKeeper::state() const {
  if (listener_) return fmt::format("serving RDMA on {} ({})", listener_->address(), listener_->device()->name());
  return "no RDMA listener, so reads go by HTTP: " + last_failure_;
}

Status ListenerKeeper::bind() {
  auto bound = rdma::Listener::bind(options_.address, options_.fabric);
  if (bound.failed_with(Errc::kExists) && options_.any_port_will_do) {
    bound = rdma::Listener::bind({options_.address.host, 0}, options_.fabric);
  }
  SW_ASSIGN(auto listener, std::move(bound));
  if (budget_.bytes < kLeastPinBudget) return fail(Errc::kNoSpace, "the memlock limit is too low; {}", kMemlockCure);

  SW_TRY(listener->listen({
      .disconnected = [this](ClientId client) { exporter_.release_all(client); },
      .lost =
          [this](const Error& cause) {
            log::warning("RDMA listener lost: {}", cause.message);
            lost_ = true;
          },
  }));
  log::info("RDMA listener bound on {}", listener->address());

  auto fabric = std::make_shared<VerbsFabric>(*listener);
  log::info("device {}, pin budget {}, {}", listener->device()->name(), format_size(budget_.bytes),
            fabric->copies() ? "regions are private copies: this kernel can't pin a read-only file mapping"
                             : "regions are shared mappings, with no copy");
  if (budget_.cut_by_memlock) {
    log::warning("the memlock limit cuts the pin budget to {}; {}", format_size(budget_.bytes), kMemlockCure);
  }
  exporter_.attach(std::move(fabric));
  listener_ = std::move(listener);
  log::info("RDMA listener active");
  return {};
}

}  // namespace sw::exporter
