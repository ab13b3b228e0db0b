#include "client/meta/filer_set.h"

#include <grpc/support/log.h>

#include <algorithm>
#include <future>

#include "client/meta/call.h"
#include "common/base/bytes.h"
#include "common/base/log.h"
#include "common/net/tcp_stream.h"
#include "common/security/grpc_channel.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
using Connection = std::shared_ptr<FilerConnection>;

constexpr Duration kCheckEvery = 500ms;
constexpr Duration kProbeLimit = 2s;

// For a filer that has woken to work off what it was sent.
constexpr Duration kSettling = 2s;

// Our kernel stops sending a request to a filer that is cut off after the first of these.
constexpr Duration kMaxUnacknowledgedTime = 8s;
constexpr Duration kUnreachableFence = 10s;

std::shared_ptr<grpc::Channel> channel_to(const HostPort& address, const GrpcKeyring& keyring) {
  static const bool kPrepared [[maybe_unused]] = [] {
    ::gpr_set_log_function([](gpr_log_func_args* line) { log::trace("grpc: {}", line->message); });
    return true;
  }();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(256 * kMiB);
  // Or a new channel would share the connection that has gone silent.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Small calls are most of our work, so each goes through as little of gRPC as it can.
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_DEADLINE_CHECKS, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // This sets TCP_USER_TIMEOUT. The pings that come with it are too rare for a server to object to.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, static_cast<int>(2h / 1ms));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, static_cast<int>(kMaxUnacknowledgedTime / 1ms));
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  return open_grpc_channel(keyring, address, arguments);
}

// A mistyped address must not take our writes to another cluster.
bool in_one_cluster(const FilerConnection& used, const FilerConnection& other) {
  const auto& masters = used.configuration.masters();
  if (used.address.grpc == other.address.grpc || used.configuration.signature() == other.configuration.signature() ||
      std::ranges::find_first_of(masters, other.configuration.masters()) != masters.end()) {
    return true;
  }
  static std::atomic<bool> said = false;
  if (!said.exchange(true)) {
    log::warning("not using filer {}, which shares neither a store nor a master with {}; check --filer",
                 other.address.grpc, used.address.grpc);
  }
  return false;
}

// Asks all at once, and returns the first to answer that can stand in for `used`, or null.
Connection quickest_of(const std::vector<FilerAddress>& addresses, const FilerConnection& used,
                       const GrpcKeyring& keyring) {
  std::stop_source enough;
  const std::stop_callback on_interrupt(current_interrupt(), [&enough] { enough.request_stop(); });
  std::vector<std::future<Connection>> attempts;
  attempts.reserve(addresses.size());
  for (const FilerAddress& address : addresses) {
    // Where no thread can be started, they are asked in turn.
    attempts.push_back(std::async(std::launch::async | std::launch::deferred, [&enough, &address, &used, &keyring] {
      const InterruptScope scope(enough.get_token());
      auto connection = std::make_shared<FilerConnection>(address, keyring);
      const bool fit = connection->handshake(kProbeLimit).ok() && in_one_cluster(used, *connection);
      return fit && enough.request_stop() ? connection : nullptr;
    }));
  }
  for (auto& attempt : attempts) {
    if (Connection winner = attempt.get()) return winner;
  }
  return nullptr;
}

}  // namespace

FilerConnection::FilerConnection(FilerAddress to, const GrpcKeyring& keyring)
    : address(std::move(to)), stub(filer_pb::SeaweedFiler::NewStub(channel_to(address.grpc, keyring))) {}

grpc::Status FilerConnection::handshake(Duration limit) {
  return ask_for_configuration(limit, configuration);
}

grpc::Status FilerConnection::probe(Duration limit) {
  filer_pb::GetFilerConfigurationResponse reply;
  return ask_for_configuration(limit, reply);
}

grpc::Status FilerConnection::ask_for_configuration(Duration limit, filer_pb::GetFilerConfigurationResponse& reply) {
  Call call(*this, limit);
  grpc::Status status = stub->GetFilerConfiguration(&call.context, {}, &reply);
  if (!status.ok()) return status;
  capabilities = FilerCapabilities::of_version(reply.major_version(), reply.minor_version());
  signature = reply.signature();
  return status;
}

FilerSet::FilerSet(std::vector<FilerAddress> all, Connection first, Env& env)
    : all_(std::move(all)),
      env_(env),
      answered_at_(env.clock.now()),
      current_(std::move(first)),
      prober_("filer-probe", kCheckEvery, [this] { check_current(); }) {}

Connection FilerSet::current() const {
  const MutexLock lock(mutex_);
  return current_;
}

void FilerSet::call_ended(bool answered) {
  --waiting_;
  failed_.store(!answered, std::memory_order_relaxed);
  if (answered) return note_answer();
  note_outage();
}

void FilerSet::check_current() {
  if ((waiting_ == 0 && !failed_) || answered_within(kCheckEvery)) return;
  const Connection used = current();
  call_started();
  const bool answered = used->probe(kProbeLimit).ok();
  call_ended(answered);
  if (answered) return;
  const Connection next = quickest_of(all_, *used, env_.keyring);
  all_failed_at_ = next ? Instant::min() : env_.clock.now();
  // A filer that has just woken answers on both connections, and is in the middle of our changes.
  if (next && (next->address.grpc != used->address.grpc || !used->probe(kProbeLimit).ok())) move_to(next);
}

void FilerSet::move_to(const Connection& next) {
  MutexLock lock(mutex_);
  const Connection old = std::exchange(current_, next);
  lock.unlock();
  old->abandoned.request_stop();
  if (old->address.grpc == next->address.grpc) {
    log::info("connected to filer {} again", next->address.grpc);
    return;
  }
  log::warning("filer {} does not answer; using {} instead", old->address.grpc, next->address.grpc);
  if (old->configuration.signature() != next->configuration.signature()) {
    log::warning("filers {} and {} have separate stores, so the latest changes may be missing; give them one store",
                 old->address.grpc, next->address.grpc);
  }
}

void FilerSet::fence(const FilerPath& path, NameChange unanswered, const FilerAddress& silent) {
  const MutexLock lock(mutex_);
  fences_.push_back({path, unanswered, silent, env_.clock.now() + kUnreachableFence});
  if (!fence_keeper_) fence_keeper_.emplace("filer-fences", kCheckEvery, [this] { review_fences(); });
}

Status FilerSet::check_fence(const FilerPath& path, NameChange wanted) const {
  const MutexLock lock(mutex_);
  for (const Fence& fence : fences_) {
    if (fence.unanswered == wanted) continue;
    if (wanted == NameChange::kTake ? !path.within(fence.path) : path != fence.path) continue;
    return fail(Errc::kUnavailable, "filer {} may yet change {}; wake it or kill it", fence.filer.grpc, fence.path);
  }
  return {};
}

void FilerSet::review_fences() {
  for (const FilerAddress& filer : all_) review_fences_of(filer);
  const MutexLock lock(mutex_);
  std::erase_if(fences_, [this](const Fence& fence) { return env_.clock.now() >= fence.until; });
}

void FilerSet::review_fences_of(const FilerAddress& filer) {
  const auto in_doubt = [&](const Fence& fence) { return fence.filer.grpc == filer.grpc && !fence.settling; };
  MutexLock lock(mutex_);
  if (std::ranges::none_of(fences_, in_doubt)) return;
  const std::size_t known = fences_.size();
  lock.unlock();

  // The kernel accepts connections for a frozen process.
  const auto reached = TcpStream::connect(filer.grpc, kProbeLimit);
  const bool gone = !reached && reached.error().cause == Cause::kConnectionRefused;
  if (!reached && !gone) return;
  const bool awake = reached && FilerConnection(filer, env_.keyring).handshake(kProbeLimit).ok();
  const Duration left = awake ? kSettling : kUnreachableFence;
  lock.lock();
  for (Fence& fence : std::span(fences_).first(known)) {
    if (!in_doubt(fence)) continue;
    fence.until = env_.clock.now() + (gone ? Duration() : left);
    fence.settling = awake;
  }
}

}  // namespace sw
