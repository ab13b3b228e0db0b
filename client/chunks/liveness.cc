#include "client/chunks/liveness.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr Duration kProbeLimit = 2s;
constexpr Duration kSlowProbeTimeout = 10s;  // as long as a read waits
constexpr Duration kAnswerHolds = 1s;
constexpr Duration kSlowAnswerHolds = 30s;
constexpr Duration kBetweenProbes = 250ms;
constexpr Duration kForgetAfter = 1h;  // without a caller: it may have left the cluster for good
constexpr std::size_t kMaxProbes = 16;
constexpr std::size_t kMaxServers = 4096;

}  // namespace

Liveness::Liveness(HttpClient& http, const Clock& clock)
    : http_(http), clock_(clock), waiters_("await-server", kMaxProbes), examiners_("probe", kMaxProbes) {}

void Liveness::suspect(const HostPort& server) {
  const MutexLock lock(mutex_);
  std::erase_if(records_, [now = clock_.now()](const auto& entry) {
    return entry.second.state == State::kAnswered && entry.second.until < now;
  });
  if (records_.size() < kMaxServers && records_.try_emplace(server).second) {
    examiners_.submit([this, server] { examine(server); });
  }
}

bool Liveness::is_silent(const HostPort& server) {
  if (!any_silent()) return false;
  const MutexLock lock(mutex_);
  const auto found = records_.find(server);
  if (found == records_.end() || found->second.state != State::kSilent) return false;
  found->second.until = clock_.now() + kForgetAfter;
  return true;
}

// Go's HTTP server answers this itself. Any status will do.
Status Liveness::probe(const HostPort& server, Duration limit) {
  if (current_interrupt().stop_requested()) return interrupted_error();
  SW_TRY(http_.send({.method = "OPTIONS", .server = server, .target = "*", .stall_limit = limit}));
  return {};
}

void Liveness::examine(const HostPort& server) {
  const Status answer = probe(server, kProbeLimit);
  if (answer.failed_with(Errc::kInterrupted)) return;
  const bool silent = answer.failed_with(Errc::kUnavailable);
  if (silent) {
    log::warning("volume server {} does not answer ({}); it is left out until it does", server, answer.error().message);
  }
  const MutexLock lock(mutex_);
  records_[server] = {silent ? State::kSilent : State::kAnswered,
                      clock_.now() + (silent ? kForgetAfter : kAnswerHolds)};
  if (!silent) return;
  ++silent_count_;
  waiters_.submit([this, server] { await_return(server); });
}

void Liveness::await_return(const HostPort& server) {
  if (!interruptible_sleep(kBetweenProbes)) return;
  const Status answer = probe(server, kSlowProbeTimeout);
  if (answer.failed_with(Errc::kInterrupted)) return;
  const bool silent = answer.failed_with(Errc::kUnavailable);
  // One that has just woken is prompt from now on. One that is overloaded would lose every request to the next probe.
  const bool overloaded = !silent && probe(server, kProbeLimit).failed_with(Errc::kUnavailable);
  MutexLock lock(mutex_);
  if (silent && clock_.now() < records_.at(server).until) {
    waiters_.submit([this, server] { await_return(server); });
    return;
  }
  records_.at(server) = {State::kAnswered, overloaded ? clock_.now() + kSlowAnswerHolds : Instant()};
  --silent_count_;
  lock.unlock();
  if (!silent) log::info("volume server {} answers again", server);
}

}  // namespace sw
