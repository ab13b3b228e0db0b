#include "daemon/transport/rdma/exporter_link.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/base/log.h"
#include "common/seaweed/checksum.h"

namespace sw {
namespace {

using Scope = Setback::Scope;

Setback setback_for(Refusal refusal) {
  switch (refusal) {
    case Refusal::kDisabled:
      return Setback::of_control({Errc::kUnsupported, "the exporter has lost its listener; see its log"});
    case Refusal::kVolumeNotRegistered:
      return Setback::of_read(Errc::kUnsupported, "volume not registered");
    case Refusal::kNotFound:
      return Setback::of_read(Errc::kNotFound, "needle not found");
    case Refusal::kExpired:
      return Setback::of_read(Errc::kNotFound, "needle expired");
    case Refusal::kGzip:
      return Setback::of_read(Errc::kUnsupported, "gzip");
    case Refusal::kManifest:
      return Setback::of_read(Errc::kUnsupported, "manifest");
    case Refusal::kOutOfRange:
      return Setback::of_read(Errc::kOutOfRange, "out of range");
    case Refusal::kCorrupt:
      return Setback::of_read(Errc::kCorrupt, "corrupt needle");
    case Refusal::kTooLarge:
      return Setback::of_read(Errc::kTooLarge, "too large");
    case Refusal::kBusy:
      break;
  }
  return Setback::of_read(Errc::kBusy, "busy");
}

bool is_sound(const Capability& capability, ByteRange wanted) {
  const std::uint64_t length = capability.remote.length;
  return length <= capability.needle_length && capability.offset <= capability.needle_length - length &&
         capability.remote.address <= std::numeric_limits<std::uint64_t>::max() - length &&
         capability.range().contains(wanted);
}

}  // namespace

ExporterLink::ExporterLink(Identity identity, std::unique_ptr<rdma::QueuePair> queue_pair, ControlClient& control,
                           const Clock& clock, Duration timeout)
    : Link(identity.endpoint, std::make_shared<rdma::Connection>(std::move(queue_pair))),
      identity_(std::move(identity)),
      control_(control),
      clock_(clock),
      timeout_(timeout) {}

std::optional<Setback> ExporterLink::read(const DirectRead& request, Buffer& destination) {
  const Grant grant = obtain(request);
  if (const auto* setback = std::get_if<Setback>(&grant)) return *setback;
  return transfer(request, *std::get<0>(grant), destination);
}

std::optional<Setback> ExporterLink::transfer(const DirectRead& request, const Capability& capability,
                                              Buffer& destination) {
  const ByteRange range = request.wanted.range;
  if (request.verify && range != ByteRange{0, capability.needle_length}) {
    return Setback::of_read(Errc::kUnsupported, "clipped needle");
  }
  const rdma::RemoteRange source = capability.remote.part(range.offset - capability.offset, range.length);
  if (auto setback = fetch(source, destination, timeout_)) return setback;
  if (request.verify && !checksum_matches(crc32c(destination.bytes()), capability.crc)) {
    const std::lock_guard lock(mutex_);
    cache_.retire(request.wanted.id);
    return Setback::of_read(Errc::kCorrupt, "bad CRC");
  }
  return std::nullopt;
}

ExporterLink::Grant ExporterLink::obtain(const DirectRead& request) {
  std::unique_lock lock(mutex_);
  const std::uint64_t failed_before = failed_calls_;
  std::optional<std::vector<NeedleRange>> upcoming;
  if (!request.upcoming) upcoming.emplace();
  bool waited = false;
  while (true) {
    if (auto answer = known_answer(request.wanted)) return *std::move(answer);
    if (failed_calls_ != failed_before) return last_failure_;
    if (!waited && asked_for_.contains(request.wanted.id)) {
      // A batch that runs out of time passes the needle on to the next, so only the timeout bounds this wait.
      waited = !answered_.wait_for(lock, timeout_, [&] { return !asked_for_.contains(request.wanted.id); });
    } else if (!upcoming) {
      // The callback takes its owner's locks. Meanwhile another thread may ask for this needle, so look again.
      lock.unlock();
      upcoming = request.upcoming();
      lock.lock();
    } else {
      return prepare(lock, plan_batch(request, *upcoming));
    }
  }
}

std::optional<ExporterLink::Grant> ExporterLink::known_answer(const NeedleRange& wanted) {
  const Instant now = clock_.now();
  if (auto capability = cache_.use(wanted, now)) return capability;
  if (const auto refusal = cache_.refusal(wanted.id, now)) return setback_for(*refusal);
  return std::nullopt;
}

std::vector<PrepareRequest> ExporterLink::plan_batch(const DirectRead& request,
                                                     const std::vector<NeedleRange>& upcoming) const {
  const Instant now = clock_.now();
  std::vector<PrepareRequest> batch{{request.wanted, !request.verify}};
  std::uint64_t bytes = 0;
  for (const NeedleRange& next : upcoming) {
    const bool listed = std::ranges::any_of(batch, [&](const auto& planned) { return planned.wanted.id == next.id; });
    if (listed || next.range.empty() || asked_for_.contains(next.id)) continue;
    if (cache_.covers(next, now) || cache_.refusal(next.id, now)) continue;
    if (batch.size() > kMostUpcoming || next.range.length > kMostUpcomingBytes - bytes) break;
    bytes += next.range.length;
    batch.push_back({next, false});
  }
  return batch;
}

// Makes one control call, without the lock, and answers for the batch's first read.
ExporterLink::Grant ExporterLink::prepare(std::unique_lock<std::mutex>& lock,
                                          const std::vector<PrepareRequest>& batch) {
  using Also = CapabilityCache::Also;
  const Instant asked = clock_.now();
  const auto finished = cache_.take_finished(asked, exporter_is_full_ ? Also::kPartlyRead : Also::kNothing);
  for (const auto& [wanted, may_widen] : batch) {
    if (!may_widen) asked_for_.insert(wanted.id);
  }

  lock.unlock();
  log::debug("rdma prepare: {} needles via {}", batch.size(), identity_.server);
  const auto answers = control_.prepare(identity_.client, batch, finished, timeout_);
  lock.lock();

  for (const auto& [wanted, may_widen] : batch) {
    if (!may_widen) asked_for_.erase(wanted.id);
  }
  answered_.notify_all();
  if (!answers) {
    ++failed_calls_;
    return last_failure_ = Setback::of_control(answers.error());
  }

  const auto setback = admit(batch.front().wanted, answers->front(), asked);
  for (std::size_t at = 1; at < batch.size(); ++at) admit(batch[at].wanted, (*answers)[at], asked);
  exporter_is_full_ = setback && setback->reason.code == Errc::kBusy;
  if (setback) return *setback;
  return known_answer(batch.front().wanted).value_or(Setback::of_read(Errc::kTimedOut, "lease too short"));
}

// Files an answer in the cache. Nothing if it is a good capability.
std::optional<Setback> ExporterLink::admit(const NeedleRange& wanted, const PrepareAnswer& answer, Instant asked) {
  if (const auto* refusal = std::get_if<Refusal>(&answer)) {
    cache_.remember(wanted.id, *refusal, clock_.now());
    return setback_for(*refusal);
  }
  const auto& capability = std::get<Capability>(answer);
  if (capability.endpoint != identity_.endpoint) {
    return Setback{Scope::kBystander,
                   {Errc::kUnavailable, "exporter moved"},
                   fmt::format("it now listens on {}; reconnecting", capability.endpoint)};
  }
  if (!is_sound(capability, wanted.range)) return Setback::of_read(Errc::kInvalid, "bad capability");
  cache_.add(wanted.id, capability, asked);
  return std::nullopt;
}

void ExporterLink::release_idle_leases() {
  std::unique_lock lock(mutex_);
  const auto finished = cache_.take_finished(clock_.now(), CapabilityCache::Also::kUnread);
  lock.unlock();
  if (finished.empty()) return;
  // If this fails, the leases end by time.
  const Status released = control_.release(identity_.client, finished, timeout_);
  log::debug("rdma release: {} leases via {}{}", finished.size(), identity_.server, released ? "" : " failed");
}

}  // namespace sw
