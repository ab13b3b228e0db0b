#include "daemon/transport/rdma/server_path.h"

#include <algorithm>
#include <utility>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/seaweed/server_address.h"
#include "daemon/transport/rdma/exporter_link.h"

namespace sw {
namespace {

using Scope = Setback::Scope;

Duration pause_after(unsigned repeats, Duration longest) {
  return std::min(ServerPath::kFirstPause * (1 << std::min(repeats, 16U)), longest);
}

}  // namespace

ServerPath::ServerPath(HostPort server, std::unique_ptr<ControlClient> control, const PathContext& context)
    : server_(std::move(server)),
      control_(std::move(control)),
      context_(context),
      vendor_(server_, context.bind_vendor, context.connector, context.clock, context.connect_timeout,
              context.read_timeout),
      grpc_port_(offset_port(server_.port, kGrpcPortOffset)),
      last_used_(context.clock.now()) {}

Status ServerPath::read(const DirectRead& request, Buffer& destination) {
  for (bool retrying = false;; retrying = true) {
    SW_ASSIGN(const std::shared_ptr<Link> link, usable_link(request, retrying));
    const auto setback = link->read(request, destination);
    if (!setback) {
      note_success(link);
      return {};
    }
    if (setback->scope != Scope::kRead) trip(link, *setback);
    if (retrying || setback->scope != Scope::kBystander || !destination.pooled()) return setback->reason;
  }
}

Status ServerPath::connect() {
  std::unique_lock lock(mutex_);
  last_used_ = context_.clock.now();
  if (outage_ || !link_) start_probe();
  probed_.wait(lock, [&] { return !probing_; });
  if (!outage_) return {};
  return fail(outage_->reason.code, "{}: {}", outage_->reason.message, outage_->detail);
}

Result<std::shared_ptr<Link>> ServerPath::usable_link(const DirectRead& request, bool patient) {
  std::unique_lock lock(mutex_);
  last_used_ = context_.clock.now();
  last_wanted_ = request.wanted;
  if (request.grpc_port) grpc_port_ = request.grpc_port;
  const bool first_use = !link_ && !outage_;
  if (first_use) start_probe();
  if (first_use || patient) {
    probed_.wait_until(lock, probe_started_ + context_.connect_timeout, [&] { return !probing_; });
  }
  if (!outage_ && link_) return link_;
  // Only the read that met a fault reports it as its own.
  if (outage_ && outage_->scope == Scope::kControl) return outage_->reason;
  return Error{Errc::kUnavailable, outage_ ? "reconnecting" : "connecting"};
}

void ServerPath::note_success(const std::shared_ptr<Link>& link) {
  const std::lock_guard lock(mutex_);
  if (link == link_ && !outage_) report_use();
  if (faults_ > 0 && !outage_ && context_.clock.now() >= probation_ends_) faults_ = 0;
}

void ServerPath::trip(const std::shared_ptr<Link>& link, const Setback& setback) {
  const std::lock_guard lock(mutex_);
  if (link != link_) return;
  if (setback.scope != Scope::kControl) link_.reset();
  if (outage_) return;

  report_outage(setback);
  const Instant now = context_.clock.now();
  if (setback.reason.code == Errc::kTimedOut) probation_ends_ = now + kProbation;
  if (faults_ == 0) {
    start_probe();
  } else {
    next_probe_ = now + pause_after(faults_ - 1, kLongestFaultPause);
  }
  ++faults_;
}

void ServerPath::report_outage(const Setback& setback) {
  if (std::exchange(logged_outage_, setback.reason.message) != setback.reason.message) {
    log::info("RDMA to {} is not in use ({}): {}", server_, setback.reason.message, setback.detail);
  }
  logged_use_ = false;
  outage_ = setback;
}

void ServerPath::report_use() {
  if (std::exchange(logged_use_, true)) return;
  logged_outage_.reset();
  log::info("RDMA to {} is in use: connected to {} ({})", server_, link_->endpoint(), link_->description());
}

void ServerPath::start_probe() {
  if (std::exchange(probing_, true)) return;
  probe_started_ = std::chrono::steady_clock::now();
  context_.background.submit([self = shared_from_this()] { self->probe(); });
}

void ServerPath::probe() {
  std::unique_lock lock(mutex_);
  if (!current_interrupt().stop_requested()) {
    std::shared_ptr<Link> existing = link_;
    lock.unlock();
    auto outcome = set_up(existing);
    lock.lock();

    if (const auto* setback = std::get_if<Setback>(&outcome)) {
      report_outage(*setback);
      next_probe_ = context_.clock.now() + pause_after(failed_probes_++, kLongestProbePause);
    } else {
      link_ = std::get<0>(std::move(outcome));
      outage_.reset();
      failed_probes_ = 0;
      if (link_ && !link_->starts_on_trial()) report_use();
    }
  }
  probing_ = false;
  probed_.notify_all();
}

LinkOrSetback ServerPath::set_up(std::shared_ptr<Link> existing) {
  log::debug("rdma probe via {}", server_);
  const auto endpoint = control_->endpoint(context_.connect_timeout);
  if (!endpoint) {
    // A firewall that knows nothing of exporters gives a timeout.
    const bool absent = endpoint.failed_with(Errc::kUnavailable) || endpoint.failed_with(Errc::kTimedOut);
    return (absent ? ask_volume_server() : std::nullopt).value_or(Setback::of_control(endpoint.error()));
  }
  if (std::dynamic_pointer_cast<ExporterLink>(existing) && existing->endpoint() == *endpoint && !existing->fault()) {
    return existing;
  }

  const rdma::ClientId client{random_u64() | 1};
  auto queue_pair = context_.connector.connect(*endpoint, client, context_.connect_timeout);
  if (!queue_pair) return Setback::of_connecting(*endpoint, queue_pair.error());
  return std::make_shared<ExporterLink>(ExporterLink::Identity{server_, *endpoint, client}, *std::move(queue_pair),
                                        *control_, context_.clock, context_.read_timeout);
}

std::optional<LinkOrSetback> ServerPath::ask_volume_server() {
  std::unique_lock lock(mutex_);
  const auto port = grpc_port_;
  const auto needle = std::exchange(last_wanted_, std::nullopt);
  lock.unlock();
  if (!port) return std::nullopt;
  return vendor_.set_up({server_.host, *port}, needle);
}

void ServerPath::tend() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Link> link = link_;
  lock.unlock();
  if (link) {
    if (const auto fault = link->fault()) trip(link, *fault);
  }

  lock.lock();
  const Instant now = context_.clock.now();
  if (outage_) {
    if (now >= next_probe_) start_probe();
  } else if (link_ && now - last_used_ >= kIdleAfter && !std::exchange(releasing_, true)) {
    context_.background.submit([self = shared_from_this(), idle = link_]() mutable {
      if (!current_interrupt().stop_requested()) idle->release_idle_leases();
      idle.reset();
      const std::lock_guard finished(self->mutex_);
      self->releasing_ = false;
    });
  }
  lock.unlock();
}

Instant ServerPath::last_used() const {
  const std::lock_guard lock(mutex_);
  return last_used_;
}

}  // namespace sw
