#include "client/chunks/rdma/server_path.h"

#include <algorithm>
#include <utility>

#include "client/chunks/rdma/exporter_link.h"
#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/retry.h"
#include "common/seaweed/server_address.h"
#include "common/telemetry/session.h"

namespace sw {
namespace {

using Scope = FallbackReason::Scope;

}  // namespace

ServerPath::ServerPath(HostPort server, std::unique_ptr<ControlClient> control, const PathContext& context)
    : server_(std::move(server)),
      control_(std::move(control)),
      context_(context),
      vendor_(server_, context.bind_vendor, context.connector, context.env, context.connect_timeout,
              context.read_timeout),
      grpc_port_(offset_port(server_.port, kGrpcPortOffset)),
      last_used_(context.env.clock.now()) {}

Status ServerPath::read(const DirectRead& request, Buffer& destination) {
  // Nobody watches a dormant path's connection.
  bool may_wait = mark_active() && !check_link();
  for (bool retrying = false;; retrying = may_wait = true) {
    auto view = view_.get();
    if (wants_sample_ || (request.grpc_port && request.grpc_port != view->grpc_port)) note_request(request);
    if (!view->link && (may_wait || !view->refusal)) {
      await_set_up();
      view = view_.get();
    }
    const std::shared_ptr<Link>& link = view->link;
    if (!link) return view->refusal.value_or(Error{Errc::kUnavailable, "connecting"});

    const auto fallback = read_by(*link, request, destination);
    mark_active();
    if (link->owes_leases()) {
      const MutexLock lock(mutex_);
      start_release(false);
    }
    if (!fallback) {
      if (view->review_from && context_.env.clock.now() >= *view->review_from) note_success(link);
      return {};
    }
    const Scope scope = fallback->scope;
    if (scope != Scope::kRead && scope != Scope::kRoute) trip(link, *fallback);
    if (retrying || (scope != Scope::kBystander && scope != Scope::kRoute) || !destination.pooled()) {
      return fallback->reason;
    }
  }
}

std::optional<FallbackReason> ServerPath::read_by(Link& link, const DirectRead& request, Buffer& destination) const {
  const NeedleRange& wanted = request.wanted;
  const telemetry::Attempt attempt(context_.env.stats, server_, telemetry::Way::kRdmaRead, wanted.id,
                                   wanted.range.length);
  const telemetry::Session session(name_, wanted.id, wanted.range.length, attempt.began());
  auto fallback = link.read(request, destination);
  attempt.end(fallback ? &fallback->reason : nullptr);
  return fallback;
}

Status ServerPath::connect() {
  if (mark_active()) check_link();
  MutexLock lock(mutex_);
  if (outage_ || !link_) start_probe();
  probed_.wait(lock, [&]() SW_REQUIRES(mutex_) { return !probing_; });
  if (!outage_) return {};
  return fail(outage_->reason.code, "{}: {}", outage_->reason.message, outage_->detail);
}

// Notes a use, and says whether the path was dormant.
bool ServerPath::mark_active() {
  if (activity_ == Activity::kRead || activity_.exchange(Activity::kRead) != Activity::kDormant) return false;
  context_.wake();
  return true;
}

void ServerPath::note_request(const DirectRead& request) {
  const MutexLock lock(mutex_);
  sample_ = request.wanted;
  wants_sample_ = false;
  if (request.grpc_port) grpc_port_ = request.grpc_port;
  if (view_.get()->grpc_port != grpc_port_) publish();
}

void ServerPath::await_set_up() {
  MutexLock lock(mutex_);
  if (!link_ && !outage_) start_probe();
  probed_.wait_until(lock, probe_started_ + context_.connect_timeout, [&]() SW_REQUIRES(mutex_) { return !probing_; });
}

void ServerPath::note_success(const std::shared_ptr<Link>& link) {
  const MutexLock lock(mutex_);
  if (link != link_ || outage_) return;
  report_use();
  warned_ = false;
  if (context_.env.clock.now() >= probation_ends_) faults_ = 0;
  publish();
}

bool ServerPath::check_link() {
  MutexLock lock(mutex_);
  const std::shared_ptr<Link> link = link_;
  lock.unlock();
  const auto fault = link ? link->fault() : std::nullopt;
  if (fault) trip(link, *fault);
  return !fault;
}

void ServerPath::trip(const std::shared_ptr<Link>& link, const FallbackReason& fallback) {
  const MutexLock lock(mutex_);
  if (link != link_) return;
  if (fallback.scope != Scope::kControl) link_.reset();
  if (outage_) return;

  report_outage(fallback);
  const Instant now = context_.env.clock.now();
  if (fallback.reason.code == Errc::kTimedOut) probation_ends_ = now + kProbation;
  if (faults_ == 0) {
    start_probe();
  } else {
    next_probe_ = now + doubled_pause(kFirstPause, faults_ - 1, kMaxFaultPause);
  }
  ++faults_;
  wants_sample_ = true;
  publish();
}

void ServerPath::report_outage(const FallbackReason& fallback) {
  if (std::exchange(logged_outage_, fallback.reason.message) != fallback.reason.message) {
    const std::string line =
        fmt::format("RDMA to {} is not in use ({}): {}", server_, fallback.reason.message, fallback.detail);
    if (logged_use_ && !std::exchange(warned_, true)) {
      log::warning("{}", line);
    } else {
      log::info("{}", line);
    }
  }
  context_.env.stats.note_path(server_, {false, fmt::format("{}: {}", fallback.reason.message, fallback.detail)});
  logged_use_ = false;
  outage_ = fallback;
}

void ServerPath::report_use() {
  if (std::exchange(logged_use_, true)) return;
  logged_outage_.reset();
  const std::string connection = "connected to " + link_->description();
  context_.env.stats.note_path(server_, {true, connection});
  log::info("RDMA to {} is in use: {}", server_, connection);
}

void ServerPath::publish() {
  View view{.grpc_port = grpc_port_};
  if (outage_) {
    // Only the read that met a fault reports it as its own.
    view.refusal = {Errc::kUnavailable, outage_->scope == Scope::kControl ? outage_->reason.message : "reconnecting"};
  } else {
    view.link = link_;
    if (faults_ > 0) view.review_from = probation_ends_;
    if (!logged_use_ || warned_) view.review_from = Instant::min();
  }
  view_.set(std::move(view));
}

void ServerPath::start_probe() {
  if (std::exchange(probing_, true)) return;
  probe_started_ = std::chrono::steady_clock::now();
  context_.background.submit([self = shared_from_this()] { self->probe(); });
}

void ServerPath::start_release(bool idle) {
  if (!link_ || std::exchange(releasing_, true)) return;
  context_.background.submit([self = shared_from_this(), link = link_, idle]() mutable {
    for (bool again = true; again; idle = false) {
      const bool stopping = current_interrupt().stop_requested();
      if (!stopping) link->release_leases(idle);
      const MutexLock lock(self->mutex_);
      again = !stopping && link->owes_leases();
      self->releasing_ = again;
    }
    link.reset();
  });
}

void ServerPath::start_adding_queue_pairs() {
  if (std::exchange(adding_queue_pairs_, true)) return;
  context_.background.submit([self = shared_from_this(), link = link_]() mutable {
    if (!current_interrupt().stop_requested()) link->add_queue_pairs();
    link.reset();
    const MutexLock lock(self->mutex_);
    self->adding_queue_pairs_ = false;
  });
}

void ServerPath::probe() {
  MutexLock lock(mutex_);
  if (!current_interrupt().stop_requested()) {
    const std::shared_ptr<Link> existing = link_;
    lock.unlock();
    auto outcome = set_up(existing);
    lock.lock();

    if (const auto* fallback = std::get_if<FallbackReason>(&outcome)) {
      report_outage(*fallback);
      next_probe_ = context_.env.clock.now() + doubled_pause(kFirstPause, failed_probes_++, kMaxProbePause);
    } else {
      link_ = std::get<0>(std::move(outcome));
      outage_.reset();
      failed_probes_ = 0;
      if (link_ && !link_->starts_on_trial()) report_use();
    }
    publish();
  }
  probing_ = false;
  probed_.notify_all();
}

LinkOrFallback ServerPath::set_up(const std::shared_ptr<Link>& existing) {
  log::debug("rdma probe via {}", server_);
  const auto endpoints = control_->endpoints(context_.connect_timeout);
  if (!endpoints) {
    // A firewall that knows nothing of exporters gives a timeout.
    const bool absent = endpoints.failed_with(Errc::kUnavailable) || endpoints.failed_with(Errc::kTimedOut);
    return (absent ? ask_volume_server() : std::nullopt).value_or(FallbackReason::of_control(endpoints.error()));
  }
  if (auto kept = std::dynamic_pointer_cast<ExporterLink>(existing); kept && kept->fits(*endpoints)) return kept;

  const ConnectionSet::Terms terms{server_, rdma::ClientId{random_u64() | 1}, context_.queue_pairs,
                                   context_.connect_timeout};
  auto link = std::make_shared<ExporterLink>(terms, context_.connector, *control_, context_.env, context_.read_timeout);
  if (auto fallback = link->open(*endpoints)) return *std::move(fallback);
  return link;
}

std::optional<LinkOrFallback> ServerPath::ask_volume_server() {
  MutexLock lock(mutex_);
  const auto port = grpc_port_;
  const auto needle = std::exchange(sample_, std::nullopt);
  wants_sample_ = true;
  lock.unlock();
  if (!port) return std::nullopt;
  return vendor_.set_up({server_.host, *port}, needle);
}

bool ServerPath::maintain() {
  if (activity_ == Activity::kDormant) return false;
  const bool was_read = activity_.exchange(Activity::kQuiet) == Activity::kRead;
  check_link();

  const MutexLock lock(mutex_);
  const Instant now = context_.env.clock.now();
  if (was_read) last_used_ = now;
  const bool idle = now - last_used_ >= kIdleAfter;
  bool has_work = !idle;
  if (outage_) {
    has_work = now - last_used_ < kProbeFor;
    if (has_work && now >= next_probe_) start_probe();
    // An exporter that is being drained waits for these.
    if (outage_->reason.code == Errc::kUnsupported && link_ && link_->holds_leases()) start_release(true);
  } else if (link_ && !idle) {
    if (link_->can_add_queue_pairs()) start_adding_queue_pairs();
  } else if (link_ && link_->holds_leases()) {
    start_release(true);
  }
  if (has_work || probing_ || releasing_ || adding_queue_pairs_) return true;
  Activity quiet = Activity::kQuiet;
  return !activity_.compare_exchange_strong(quiet, Activity::kDormant);
}

bool ServerPath::holds_leases() const {
  const MutexLock lock(mutex_);
  return !outage_ && link_ && (releasing_ || link_->holds_leases());
}

Instant ServerPath::last_used() const {
  const MutexLock lock(mutex_);
  return last_used_;
}

}  // namespace sw
