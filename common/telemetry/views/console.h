#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>

#include "common/base/mutex.h"
#include "common/telemetry/views/outbox.h"
#include "common/telemetry/views/status_provider.h"
#include "common/telemetry/views/web_routes.h"

namespace sw::telemetry {

// A daemon as its operators see it: the commands that all daemons have, and every way to reach them. Safe from any
// thread.
class Console {
 public:
  static constexpr std::size_t kMaxSessionsShown = 1000;

  // `provider` and `outbox` must outlive it. `best_effort` is as for WebRoutes.
  static Result<std::unique_ptr<Console>> start(const Options& options, StatusProvider& provider, Outbox& outbox,
                                                bool best_effort);

  ~Console();

  // What /healthz says. It starts as false.
  void set_serving(bool serving) { serving_ = serving; }

  // What SIGHUP does. The outcome is also logged.
  Result<Reloaded> reload();

 private:
  Console(StatusProvider& provider, Outbox& outbox);

  void add_commands();
  Json totals() const;
  Json status() const;
  Json sessions() const;
  void remember_totals();
  void hold_grace_until(Instant end, std::string_view how_long);
  void notice_end_of_grace();
  Result<Json> drain(const Progress& progress);
  Result<Json> trace(const Progress& progress) const;

  StatusProvider& provider_;
  Outbox& outbox_;
  const StatusProvider::Description description_;
  const Instant started_;
  Commands commands_;
  std::atomic<bool> serving_ = false;
  std::atomic<bool> in_grace_ = false;  // as last logged
  Mutex reloading_;

  mutable Mutex mutex_;
  std::deque<std::pair<Instant, Json>> history_ SW_GUARDED_BY(mutex_);  // of the totals, oldest first
  std::unique_ptr<Bus> bus_ SW_GUARDED_BY(mutex_);

  std::optional<Periodic> snapshot_timer_;
  std::unique_ptr<WebRoutes> web_;
  std::unique_ptr<Acceptor> control_;
};

}  // namespace sw::telemetry
