#include "common/telemetry/client_stats.h"

#include "common/base/mutex.h"
#include "common/telemetry/counter.h"
#include "common/telemetry/moved.h"
#include "common/telemetry/trace.h"

namespace sw::telemetry {
namespace {

constexpr std::array kWayNames = {"rdma read", "http read", "http write"};
constexpr const char* kOthers = "others";

}  // namespace

struct ClientStats::State {
  struct Server {
    Spread<std::array<IoCounters, kWayNames.size()>, 8> io;
    Path path{false, "no read has tried RDMA yet"};  // under `mutex`
  };
  struct Fallback {
    Counter reads;
    Counter bytes;
    std::atomic<Instant> last{};
  };
  struct Counters {
    std::array<Counter, kWaitNames.size()> waits, waited;
    std::array<Counter, kCacheNames.size()> hits, misses, hit_bytes;
  };

  Keyed<HostPort, Server> servers{kMaxServers, {kOthers}};
  Keyed<std::string, Spread<Fallback, 8>> fallbacks{kMaxFallbackReasons, kOthers};
  Spread<Counters, 32> counters;
  std::atomic<std::uint64_t> optimizable_bytes = 0;

  Mutex mutex;
  std::string obstacle SW_GUARDED_BY(mutex);
};

ClientStats::ClientStats() : state_(std::make_unique<State>()) {}

ClientStats::~ClientStats() = default;

void ClientStats::count_io(const HostPort& server, Way way, const IoSample& sample) {
  state_->servers.of(server)->io.local().at(raw(way)).count(sample);
  if (way != Way::kRdmaRead) count_wait(Wait::kHttp, sample.ended - sample.began);
}

void ClientStats::note_path(const HostPort& server, Path path) {
  const MutexLock lock(state_->mutex);
  state_->servers.of(server)->path = std::move(path);
}

std::map<std::string, ServerTotals> ClientStats::server_totals() const {
  std::map<std::string, ServerTotals> all;
  for (const auto& [address, server] : state_->servers.all()) {
    ServerTotals& totals = all[address.port == 0 ? address.host : address.str()];
    for (const auto& copy : server->io) {
      copy.at(raw(Way::kRdmaRead)).add_to(totals.rdma_read);
      copy.at(raw(Way::kHttpRead)).add_to(totals.http_read);
      copy.at(raw(Way::kHttpWrite)).add_to(totals.http_write);
    }
    const MutexLock lock(state_->mutex);
    totals.path = server->path;
  }
  return all;
}

void ClientStats::note_rdma_obstacle(std::string why) {
  const MutexLock lock(state_->mutex);
  state_->obstacle = std::move(why);
}

std::string ClientStats::rdma_obstacle() const {
  const MutexLock lock(state_->mutex);
  return state_->obstacle;
}

void ClientStats::count_fallback(std::string_view reason, std::uint64_t bytes) {
  const auto counters = state_->fallbacks.of(reason);
  State::Fallback& local = counters->local();
  local.reads.add();
  local.bytes.add(bytes);
  local.last.store(std::chrono::steady_clock::now(), std::memory_order_relaxed);
}

std::map<std::string, FallbackTotals> ClientStats::fallback_totals() const {
  std::map<std::string, FallbackTotals> all;
  for (const auto& [reason, copies] : state_->fallbacks.all()) {
    for (const State::Fallback& copy : *copies) {
      all[reason].reads += copy.reads.value();
      all[reason].bytes += copy.bytes.value();
    }
  }
  return all;
}

std::string ClientStats::last_fallback_reason() const {
  std::pair<Instant, std::string> last;
  for (const auto& [reason, copies] : state_->fallbacks.all()) {
    for (const State::Fallback& copy : *copies) {
      if (const Instant then = copy.last; then > last.first) last = {then, reason};
    }
  }
  return last.second;
}

void ClientStats::count_optimizable(std::uint64_t bytes) {
  state_->optimizable_bytes += bytes;
}

std::uint64_t ClientStats::optimizable_bytes() const {
  return state_->optimizable_bytes;
}

void ClientStats::count_wait(Wait on, Duration time) {
  State::Counters& local = state_->counters.local();
  local.waits.at(raw(on)).add();
  local.waited.at(raw(on)).add(in_nanoseconds(time));
}

WaitTotals ClientStats::totals_of(Wait on) const {
  WaitTotals totals;
  for (const State::Counters& copy : state_->counters) {
    totals.count += copy.waits.at(raw(on)).value();
    totals.nanoseconds += copy.waited.at(raw(on)).value();
  }
  return totals;
}

void ClientStats::count_hit(Cache cache, std::uint64_t bytes) {
  State::Counters& local = state_->counters.local();
  local.hits.at(raw(cache)).add();
  local.hit_bytes.at(raw(cache)).add(bytes);
}

void ClientStats::count_miss(Cache cache) {
  state_->counters.local().misses.at(raw(cache)).add();
}

CacheTotals ClientStats::totals_of(Cache cache) const {
  CacheTotals totals;
  for (const State::Counters& copy : state_->counters) {
    totals.hits += copy.hits.at(raw(cache)).value();
    totals.misses += copy.misses.at(raw(cache)).value();
    totals.hit_bytes += copy.hit_bytes.at(raw(cache)).value();
  }
  return totals;
}

void Attempt::end(const Error* failure) const {
  const std::uint64_t moved = failure == nullptr ? bytes_ : 0;
  const IoSample sample{bytes_, moved, failure != nullptr, began_, std::chrono::steady_clock::now(), take_queue_wait()};
  stats_.count_io(server_, way_, sample);
  credit(way_ == Way::kRdmaRead ? Moved{.rdma = moved} : Moved{.http = moved});
  if (!tracing()) return;
  trace({.operation = kWayNames.at(raw(way_)),
         .target = without_cookie(id_),
         .peer = server_.str(),
         .bytes = bytes_,
         .took = sample.ended - began_,
         .error = failure == nullptr ? "" : failure->message});
}

}  // namespace sw::telemetry
