#include "client/chunks/rdma/exporter_link.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/base/log.h"
#include "common/seaweed/checksum.h"
#include "common/telemetry/io_counters.h"
#include "common/telemetry/session.h"

namespace sw {
namespace {

using Scope = FallbackReason::Scope;

FallbackReason fallback_for(Refusal refusal) {
  switch (refusal) {
    case Refusal::kDisabled:
      return FallbackReason::of_control(
          {Errc::kUnsupported, "the exporter is in a grace period, or has lost its listener"});
    case Refusal::kVolumeNotRegistered:
      return FallbackReason::of_read(Errc::kUnsupported, "volume not registered", Cause::kVolumeNotRegistered);
    case Refusal::kNotFound:
      return FallbackReason::of_read(Errc::kNotFound, "needle not found");
    case Refusal::kExpired:
      return FallbackReason::of_read(Errc::kNotFound, "needle expired");
    case Refusal::kGzip:
      return FallbackReason::of_read(Errc::kUnsupported, "gzip", Cause::kNeedleNotEligible);
    case Refusal::kManifest:
      return FallbackReason::of_read(Errc::kUnsupported, "manifest");
    case Refusal::kOutOfRange:
      return FallbackReason::of_read(Errc::kOutOfRange, "out of range");
    case Refusal::kCorrupt:
      return FallbackReason::of_read(Errc::kCorrupt, "corrupt needle");
    case Refusal::kTooLarge:
      return FallbackReason::of_read(Errc::kTooLarge, "too large");
    case Refusal::kUnauthorised:
      return FallbackReason::of_read(Errc::kDenied, "token refused");
    case Refusal::kBusy:
      break;
  }
  return FallbackReason::of_read(Errc::kBusy, "busy");
}

bool is_sound(const Capability& capability, ByteRange wanted) {
  const std::uint64_t length = capability.remote.length;
  return length <= CapabilityCache::kMaxLeasedBytes && length <= capability.needle_length &&
         capability.offset <= capability.needle_length - length &&
         capability.remote.address <= std::numeric_limits<std::uint64_t>::max() - length &&
         capability.range().contains(wanted);
}

// What a READ of `range` lets go back to the exporter.
std::uint64_t bytes_used_up(const Capability& capability, ByteRange range) {
  return range == capability.range() ? capability.pinned_bytes() : 0;
}

}  // namespace

ExporterLink::ExporterLink(const ConnectionSet::Terms& terms, rdma::Connector& connector, ControlClient& control,
                           Env& env, Duration timeout)
    : server_(terms.server),
      client_(terms.client),
      control_(control),
      env_(env),
      timeout_(timeout),
      connections_(terms, connector, env) {}

bool ExporterLink::fits(const std::vector<HostPort>& endpoints) {
  const auto listed = [&](const HostPort& reached) { return std::ranges::count(endpoints, reached) > 0; };
  return !fault() && std::ranges::all_of(connections_.endpoints(), listed);
}

std::optional<FallbackReason> ExporterLink::read(const DirectRead& request, Buffer& destination) {
  auto grant = known_answer(request.wanted);
  if (!grant) grant = obtain(request);
  if (auto* fallback = std::get_if<FallbackReason>(&*grant)) return std::move(*fallback);
  auto& capability = std::get<CapabilityPtr>(*grant);
  auto outcome = transfer(request, *capability, destination);
  finish(std::move(capability), request.wanted.range);
  return outcome;
}

// A capability must be followed by finish().
std::optional<ExporterLink::Grant> ExporterLink::known_answer(const NeedleRange& wanted) {
  const Instant now = env_.clock.now();
  if (auto capability = cache_.use(wanted, now)) {
    if (const std::uint64_t bytes = bytes_used_up(*capability, wanted.range); bytes > 0) reading_bytes_ += bytes;
    return capability;
  }
  if (const auto refusal = cache_.refusal(wanted.id, now)) return fallback_for(*refusal);
  return std::nullopt;
}

std::optional<FallbackReason> ExporterLink::transfer(const DirectRead& request, const Capability& capability,
                                                     Buffer& destination) {
  const ByteRange range = request.wanted.range;
  if (request.verify && range != ByteRange{0, capability.needle_length}) {
    return FallbackReason::of_read(Errc::kUnsupported, "clipped needle", Cause::kNeedleNotEligible);
  }
  const rdma::RemoteRange source = capability.remote.part(range.offset - capability.offset, range.length);
  if (auto fallback = connections_.fetch(capability.endpoint, source, destination, timeout_)) {
    if (fallback->scope == Scope::kRoute) cache_.retire_except(connections_.endpoints());
    return fallback;
  }
  telemetry::Session::advance(telemetry::SessionState::kCompleting);
  if (request.verify && !checksum_matches(crc32c(destination.bytes()), capability.crc)) {
    cache_.retire(request.wanted.id);
    return FallbackReason::of_read(Errc::kCorrupt, "bad CRC");
  }
  if (request.block_sums != nullptr) *request.block_sums = capability.block_sums;
  return std::nullopt;
}

void ExporterLink::finish(CapabilityPtr capability, ByteRange range) {
  const std::uint64_t bytes = bytes_used_up(*capability, range);
  capability.reset();
  if (bytes == 0) return;
  reading_bytes_ -= bytes;

  // A call of our own may be waiting at the exporter for this very room. A paced one will take the lease with it.
  const std::uint64_t asking = asking_bytes_;
  const bool anyone_paced = paced_ > 0;
  if ((asking > 0 && cache_.pinned_bytes() + asking > share_) || (crowded_ && !anyone_paced)) owes_leases_ = true;
  if (anyone_paced) {
    const MutexLock lock(mutex_);
    changed_.notify_all();
  }
}

ExporterLink::Grant ExporterLink::obtain(const DirectRead& request) {
  telemetry::Session::advance(telemetry::SessionState::kPublishing);
  const telemetry::Waiting waiting(env_.stats, telemetry::Wait::kPrepare);
  MutexLock lock(mutex_);
  const std::uint64_t ticket = next_ticket_++;
  queue_.insert(ticket);
  std::vector<NeedleRange> upcoming;
  auto answer = await_turn(lock, request, ticket, upcoming);
  queue_.erase(ticket);
  telemetry::note_queue_wait(waiting.so_far());
  if (paced_ > 0) changed_.notify_all();
  return answer ? *std::move(answer) : prepare(plan_batch(request, upcoming));
}

// The answer, if another read's call brings it. Otherwise this read is to make a call, and `upcoming` is filled.
std::optional<ExporterLink::Grant> ExporterLink::await_turn(MutexLock& lock, const DirectRead& request,
                                                            std::uint64_t ticket, std::vector<NeedleRange>& upcoming) {
  const std::uint64_t failed_before = failed_calls_;
  // A batch that runs out of time or room passes the needle on to the next, so only the timeout bounds the waits.
  const Instant give_up = std::chrono::steady_clock::now() + timeout_;
  for (bool looked_ahead = !request.upcoming;;) {
    if (auto answer = known_answer(request.wanted)) return answer;
    if (failed_calls_ != failed_before) return last_failure_;
    if (std::chrono::steady_clock::now() < give_up) {
      if (asked_for_.contains(request.wanted.id)) {
        changed_.wait_until(lock, give_up);
        continue;
      }
      ++paced_;  // before looking, so that a READ that ends now wakes us
      const bool must_wait = !may_call(ticket, request.wanted.range.length);
      if (must_wait) changed_.wait_until(lock, give_up);
      --paced_;
      if (must_wait) continue;
    }
    if (std::exchange(looked_ahead, true)) return std::nullopt;
    // The callback takes its owner's locks. Meanwhile another thread may ask for this needle, so look again.
    mutex_.unlock();
    upcoming = request.upcoming();
    mutex_.lock();
  }
}

bool ExporterLink::may_call(std::uint64_t ticket, std::uint64_t length) const {
  if (cache_.pinned_bytes() + asking_bytes_ + length <= share_) return true;
  const std::uint64_t active = asking_bytes_ + reading_bytes_;
  return ticket == *queue_.begin() && (active == 0 || (active <= share_ / 2 && active + length <= share_));
}

std::vector<PrepareRequest> ExporterLink::plan_batch(const DirectRead& request,
                                                     const std::vector<NeedleRange>& upcoming) const {
  const Instant now = env_.clock.now();
  std::vector<PrepareRequest> batch{{request.wanted, !request.verify, connections_.endpoint_for(request.wanted.id)}};
  // What is held already counts too, or calls that overtake each other would reach ever further ahead.
  std::unordered_set<FileId> seen{request.wanted.id};
  std::uint64_t bytes = 0;
  for (const NeedleRange& next : upcoming) {
    if (next.range.empty() || seen.contains(next.id)) continue;
    if (seen.size() > kMaxUpcoming || next.range.length > kMaxUpcomingBytes - bytes) break;
    seen.insert(next.id);
    bytes += next.range.length;
    if (asked_for_.contains(next.id) || cache_.covers(next, now) || cache_.refusal(next.id, now)) continue;
    batch.push_back({next, false, connections_.endpoint_for(next.id)});
  }
  return batch;
}

// Makes one control call, without the lock, and answers for the batch's first read.
ExporterLink::Grant ExporterLink::prepare(const std::vector<PrepareRequest>& batch) {
  const Instant asked = env_.clock.now();
  const NeedleRange& wanted = batch.front().wanted;
  const std::uint64_t asking = asking_bytes_ += wanted.range.length;
  const auto finished =
      cache_.take_finished(asked, CapabilityCache::Also::kNothing, share_ - std::min<std::uint64_t>(asking, share_));
  for (const PrepareRequest& request : batch) {
    if (!request.may_widen) asked_for_.insert(request.wanted.id);
  }

  mutex_.unlock();
  log::debug("rdma prepare: {} needles via {}", batch.size(), server_);
  const auto reply = control_.prepare(client_, batch, finished, timeout_);
  mutex_.lock();

  asking_bytes_ -= wanted.range.length;
  for (const PrepareRequest& request : batch) {
    if (!request.may_widen) asked_for_.erase(request.wanted.id);
  }
  changed_.notify_all();
  if (!reply) {
    ++failed_calls_;
    return last_failure_ = FallbackReason::of_control(reply.error());
  }
  share_ = reply->share.value_or(std::numeric_limits<std::uint64_t>::max());
  crowded_ = reply->crowded;
  if (reply->endpoints && *reply->endpoints != connections_.endpoints_known()) endpoints_changed_ = true;

  const auto fallback = admit(batch.front(), reply->answers.front(), asked);
  for (std::size_t at = 1; at < batch.size(); ++at) admit(batch[at], reply->answers[at], asked);
  if (fallback) return *fallback;
  return known_answer(wanted).value_or(FallbackReason::of_read(Errc::kTimedOut, "lease too short"));
}

// Files an answer in the cache. Nothing if it is a good capability.
std::optional<FallbackReason> ExporterLink::admit(const PrepareRequest& request, const PrepareAnswer& answer,
                                                  Instant asked) {
  const NeedleRange& wanted = request.wanted;
  if (const auto* refusal = std::get_if<Refusal>(&answer)) {
    cache_.remember(wanted.id, *refusal, env_.clock.now());
    return fallback_for(*refusal);
  }
  const auto& capability = std::get<Capability>(answer);
  if (capability.endpoint != request.endpoint && !connections_.reaches(capability.endpoint)) {
    return FallbackReason{Scope::kBystander,
                          {Errc::kUnavailable, "exporter moved"},
                          fmt::format("it now listens on {}; reconnecting", capability.endpoint)};
  }
  if (!is_sound(capability, wanted.range)) return FallbackReason::of_read(Errc::kInvalid, "bad capability");
  cache_.add(wanted, capability, asked);
  return std::nullopt;
}

void ExporterLink::release_leases(bool idle) {
  using Also = CapabilityCache::Also;
  MutexLock lock(mutex_);
  owes_leases_ = false;
  // A stream that waits for a slow READ has not stopped.
  const bool stopped = idle && reading_bytes_ == 0;
  const auto finished = cache_.take_finished(env_.clock.now(), stopped ? Also::kUnread : Also::kNothing);
  changed_.notify_all();
  lock.unlock();
  if (finished.empty()) return;
  // If this fails, the leases end by time.
  const Status released = control_.release(client_, finished, timeout_);
  log::debug("rdma release: {} leases via {}{}", finished.size(), server_, released ? "" : " failed");
}

void ExporterLink::add_queue_pairs() {
  // An address that comes back may have a new listener, which knows none of the old keys.
  cache_.retire_except(connections_.endpoints());
  if (!endpoints_changed_.exchange(false) && !connections_.route_is_due()) return connections_.add_queue_pairs(nullptr);
  log::debug("rdma probe via {}", server_);
  const auto endpoints = control_.endpoints(timeout_);
  connections_.add_queue_pairs(endpoints ? &*endpoints : nullptr);
}

}  // namespace sw
