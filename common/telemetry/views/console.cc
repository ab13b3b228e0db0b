#include "common/telemetry/views/console.h"

#include <unistd.h>

#include <csignal>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/log_file.h"
#include "common/base/parse.h"
#include "common/telemetry/trace.h"

namespace sw::telemetry {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBetweenSnapshots = 5s;
constexpr Duration kRecent = 1min;
constexpr Duration kBetweenLooks = 100ms;
constexpr std::chrono::seconds kMaxGrace = 24h * 365;

Instant now() {
  return system_clock().now();
}

std::vector<Metric> with_common_metrics(std::vector<Metric> metrics) {
  metrics.insert(metrics.end(),
                 {{"start_time_seconds", "start_time_ns", "When the daemon started."},
                  {"grace", "grace/holds", "1 during a grace period or a drain."},
                  {"transfers_total", "totals/transfers/{action}/{outcome}", "Transfer records."},
                  {"sink_sent_total", "totals/sinks/{sink}/sent", "Records that a sink has taken."},
                  {"sink_dropped_total", "totals/sinks/{sink}/dropped", "Records that never reached a sink."}});
  return metrics;
}

Result<Json> log_levels(const Json& arguments) {
  if (arguments.contains("level")) {
    SW_ASSIGN(const log::Level level, log::parse_level(arguments["level"].get<std::string>()));
    if (arguments.contains("component")) {
      SW_ASSIGN(const log::Component component, log::parse_component(arguments["component"].get<std::string>()));
      log::set_level(level, component);
    } else {
      log::set_level(level);
    }
  }
  Json levels;
  for (const char* name : log::kComponentNames) levels[name] = log::name_of(log::level_of(*log::parse_component(name)));
  return levels;
}

}  // namespace

Result<std::unique_ptr<Console>> Console::start(const Options& options, StatusProvider& provider, Outbox& outbox,
                                                bool best_effort) {
  std::unique_ptr<Console> console(new Console(provider, outbox));
  Console& self = *console;
  const StatusProvider::Description& about = self.description_;
  WebRoutes::Pages pages{.healthy = [&self] { return self.serving_.load(); },
                         .outage = [&provider] { return provider.outage(); },
                         .metrics = [&self, prefix = fmt::format("sw_rdma_{}_", about.kind),
                                     metrics = with_common_metrics(
                                         about.metrics)] { return render_metrics(prefix, metrics, self.status()); }};
  if (about.rdma_enabled) pages.sessions = [&self] { return to_line(self.sessions()); };
  SW_ASSIGN(self.web_, WebRoutes::start(options, std::move(pages), best_effort));
  SW_ASSIGN(self.control_, open_control_socket(std::bind_front(&Commands::run, &self.commands_)));
  if (options.dbus) {
    const MutexLock lock(self.mutex_);
    self.bus_ = std::make_unique<Bus>(about.kind, about.name, self.commands_, about.bus_objects);
  }
  return console;
}

Console::Console(StatusProvider& provider, Outbox& outbox)
    : provider_(provider), outbox_(outbox), description_(provider.describe()), started_(now()) {
  add_commands();
  provider_.add_commands(commands_);
  history_.emplace_back(started_, Json::object());
  snapshot_timer_.emplace("history", kBetweenSnapshots, [this] {
    remember_totals();
    notice_end_of_grace();
  });
}

// Each way in stops before what its commands use.
Console::~Console() {
  control_.reset();
  MutexLock lock(mutex_);
  const std::unique_ptr<Bus> bus = std::move(bus_);
  lock.unlock();
}

void Console::add_commands() {
  using Call = Commands::Call;
  commands_.add("identify", [this](const Call&) {
    return Json{{"kind", description_.kind}, {"name", description_.name}, {"serving", serving_.load()}};
  });
  commands_.add("status", [this](const Call&) { return status(); });
  commands_.add("statistics", [this](const Call&) {
    Json counters = provider_.totals();
    counters["timestamp_ns"] = timestamp();
    return counters;
  });
  commands_.add("sessions", [this](const Call&) { return sessions(); });
  commands_.add("trace", [this](const Call& call) { return trace(call.progress); });
  commands_.add("doctor", [this](const Call&) { return Json(provider_.examine()); });
  commands_.add("log-level", [](const Call& call) { return log_levels(call.arguments); });
  commands_.add("reload", [this](const Call&) -> Result<Json> {
    SW_ASSIGN(const Reloaded reloaded, reload());
    return Json{{"not_applied", reloaded.not_applied}};
  });
  commands_.add("shutdown", [](const Call&) {
    ::kill(::getpid(), SIGTERM);
    return done();
  });
  commands_.add("grace", [this](const Call& call) {
    const auto time = std::chrono::seconds(call.arguments.at("seconds").get<std::uint32_t>());
    if (time > kMaxGrace) return done(fail(Errc::kInvalid, "a grace period is at most {} s", kMaxGrace.count()));
    hold_grace_until(time == 0s ? Instant() : now() + time, "for " + format_duration(time));
    return done();
  });
  commands_.add("drain", [this](const Call& call) { return drain(call.progress); });
}

Result<Reloaded> Console::reload() {
  const MutexLock lock(reloading_);
  if (const Status reopened = log::reopen(); !reopened) log::error("{}", reopened.error().message);
  outbox_.reopen_access_log();
  // A token is replaced even if the rest is wrong: the old one may have leaked.
  const Status token = web_->reread_token();
  auto applied = token ? provider_.reload() : token.error();
  if (applied) {
    log::info("reloaded");
    return applied;
  }
  const Error refusal = fail(Errc::kInvalid, "not reloaded, so the earlier settings stay: {}", applied.error().message);
  log::error("{}", refusal.message);
  return refusal;
}

Json Console::totals() const {
  Json counters = provider_.totals();
  outbox_.add_totals(counters);
  return counters;
}

void Console::remember_totals() {
  Json counters = totals();
  const MutexLock lock(mutex_);
  const Instant latest = now();
  history_.emplace_back(latest, std::move(counters));
  while (latest - history_.at(1).first >= kRecent) history_.pop_front();
}

Json Console::status() const {
  Json all = provider_.state();
  all["kind"] = description_.kind;
  all["name"] = description_.name;
  all["version"] = SW_VERSION;
  all["serving"] = serving_.load();
  all["outage"] = provider_.outage();
  all["uptime_ns"] = in_nanoseconds(now() - started_);
  static const WallTime start_time = system_clock().wall_time() - (now() - started_);
  all["start_time_ns"] = in_nanoseconds(start_time.time_since_epoch());
  const Instant grace_ends = provider_.grace().end();
  all["grace"] = {{"holds", provider_.grace().holds()},
                  {"left_ns", grace_ends == Instant::max() ? Json() : Json(in_nanoseconds(grace_ends - now()))}};
  all["leases"] = provider_.leases();
  all["totals"] = totals();

  const MutexLock lock(mutex_);
  all["last_minute"] = growth(all["totals"], history_.front().second);
  all["last_minute_ns"] = in_nanoseconds(now() - history_.front().first);
  all["dbus_name"] = bus_ ? bus_->name() : "";
  return all;
}

Json Console::sessions() const {
  std::vector<SessionView> views = provider_.sessions();
  std::ranges::sort(views, {}, &SessionView::began);
  views.resize(std::min(views.size(), kMaxSessionsShown));
  Json listed = Json::array();
  for (const SessionView& view : views) {
    listed.push_back({{"session_id", fmt::format("{:x}", view.id)},
                      {"op", "READ"},
                      {"target", without_cookie({view.volume, view.needle})},
                      {"peer", view.peer},
                      {"state", name_of(view.state)},
                      {"reap_pending", view.state == SessionState::kReaping},
                      {"age_ms", (now() - view.began) / 1ms},
                      {"staging_bytes", view.bytes}});
  }
  return {{"sessions", listed}};
}

void Console::hold_grace_until(Instant end, std::string_view how_long) {
  provider_.grace().hold_until(end);
  if (!provider_.grace().holds()) return notice_end_of_grace();
  log::info("grace: no new RDMA leases {}", how_long);
  in_grace_ = true;
}

void Console::notice_end_of_grace() {
  if (!provider_.grace().holds() && in_grace_.exchange(false)) log::info("grace ended");
}

Result<Json> Console::drain(const Progress& progress) {
  hold_grace_until(Instant::max(), "until `sw-rdma-ctl resume`");
  while (const std::size_t left = provider_.leases()) {
    SW_TRY(progress({{"leases", left}}));
    SW_TRY(interruptible_sleep(kBetweenLooks));
    if (provider_.grace().end() != Instant::max()) return Error{Errc::kIo, "somebody has ended the drain"};
  }
  return done();
}

// An empty batch is sent too, which shows whether anybody still listens.
Result<Json> Console::trace(const Progress& progress) const {
  for (TraceListener listener;;) {
    const auto [events, dropped] = listener.take();
    Json listed = Json::array();
    for (const TraceEvent& event : events) {
      listed.push_back({{"time", format_time(event.ended)},
                        {"op", event.operation},
                        {"target", provider_.target_of(event.node, event.target)},
                        {"peer", event.peer},
                        {"bytes", event.bytes},
                        {"duration_ns", in_nanoseconds(event.took)},
                        {"error", event.error}});
    }
    SW_TRY(progress({{"events", listed}, {"dropped", dropped}}));
    if (!interruptible_sleep(kBetweenLooks)) return done();
  }
}

}  // namespace sw::telemetry
