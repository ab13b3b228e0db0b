#include "common/telemetry/servers.h"

#include "common/base/mutex.h"
#include "common/telemetry/moved.h"
#include "common/telemetry/trace.h"
#include "common/telemetry/waits.h"

namespace sw::telemetry {
namespace {

constexpr std::array kWayNames = {"rdma read", "http read", "http write"};
constexpr const char* kOthers = "others";

Mutex mutex;

struct Server {
  telemetry::Spread<std::array<telemetry::IoCounters, kWayNames.size()>, 8> io;
  std::optional<Path> path SW_GUARDED_BY(mutex);
};

struct Fallback {
  telemetry::Counter reads;
  telemetry::Counter bytes;
  std::atomic<Instant> last{};
};
using Fallbacks = telemetry::Spread<Fallback, 8>;

struct State {
  telemetry::Keyed<HostPort, Server> servers{kMaxServers, {kOthers}};
  telemetry::Keyed<std::string, Fallbacks> fallbacks{kMaxFallbackReasons, kOthers};
  telemetry::Grace grace;
  std::string obstacle SW_GUARDED_BY(mutex);
  std::atomic<std::uint64_t> optimizable_bytes = 0;
};

State& state() {
  static State only;
  return only;
}

}  // namespace

void Attempt::end(const Error* failure) const {
  const std::uint64_t moved = failure == nullptr ? bytes_ : 0;
  const telemetry::IoSample sample{
      bytes_, moved, failure != nullptr, began_, std::chrono::steady_clock::now(), telemetry::take_queue_wait()};
  state().servers.of(server_)->io.local().at(raw(way_)).count(sample);
  credit(way_ == Way::kRdmaRead ? telemetry::Moved{.rdma = moved} : telemetry::Moved{.http = moved});
  if (way_ != Way::kRdmaRead) count_wait(Wait::kHttp, sample.ended - began_);
  if (!telemetry::tracing()) return;
  telemetry::trace({.operation = kWayNames.at(raw(way_)),
                    .target = without_cookie(id_),
                    .peer = server_.str(),
                    .bytes = bytes_,
                    .took = sample.ended - began_,
                    .error = failure == nullptr ? "" : failure->message});
}

void note_path(const HostPort& server, Path path) {
  const MutexLock lock(mutex);
  state().servers.of(server)->path = std::move(path);
}

void count_optimizable(std::uint64_t bytes) {
  state().optimizable_bytes += bytes;
}

std::uint64_t optimizable_bytes() {
  return state().optimizable_bytes;
}

void note_rdma_obstacle(std::string why) {
  const MutexLock lock(mutex);
  state().obstacle = std::move(why);
}

std::string rdma_obstacle() {
  if (grace().holds()) return "grace period; `sw-rdma-ctl resume` ends it";
  const MutexLock lock(mutex);
  return state().obstacle;
}

telemetry::Grace& grace() {
  return state().grace;
}

std::map<std::string, ServerTotals> server_totals() {
  const std::string obstacle = rdma_obstacle();
  std::map<std::string, ServerTotals> all;
  for (const auto& [address, server] : state().servers.all()) {
    ServerTotals& totals = all[address.port == 0 ? address.host : address.str()];
    for (const auto& copy : server->io) {
      copy.at(raw(Way::kRdmaRead)).add_to(totals.rdma_read);
      copy.at(raw(Way::kHttpRead)).add_to(totals.http_read);
      copy.at(raw(Way::kHttpWrite)).add_to(totals.http_write);
    }
    const MutexLock lock(mutex);
    totals.path =
        obstacle.empty() ? server->path.value_or(Path{false, "no read has tried RDMA yet"}) : Path{false, obstacle};
  }
  return all;
}

void count_fallback(std::string_view reason, std::uint64_t bytes) {
  const auto counters = state().fallbacks.of(reason);
  Fallback& local = counters->local();
  local.reads.add();
  local.bytes.add(bytes);
  local.last.store(std::chrono::steady_clock::now(), std::memory_order_relaxed);
}

std::map<std::string, FallbackTotals> fallback_totals() {
  std::map<std::string, FallbackTotals> all;
  for (const auto& [reason, copies] : state().fallbacks.all()) {
    for (const Fallback& copy : *copies) {
      all[reason].reads += copy.reads.value();
      all[reason].bytes += copy.bytes.value();
    }
  }
  return all;
}

std::string last_fallback_reason() {
  std::pair<Instant, std::string> last;
  for (const auto& [reason, copies] : state().fallbacks.all()) {
    for (const Fallback& copy : *copies) {
      if (const Instant then = copy.last; then > last.first) last = {then, reason};
    }
  }
  return last.second;
}

}  // namespace sw::telemetry
