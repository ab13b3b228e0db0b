#include "exporter/exporter.h"

#include <algorithm>
#include <map>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/seaweed/test_needle.h"
#include "common/telemetry/trace.h"
#include "exporter/refusal.h"
#include "exporter/test_file.h"

namespace sw::exporter {
namespace {

constexpr std::size_t kMaxAskedOnce = 4096;

Error disabled(std::string_view why) {
  return fail(refusal::kDisabled, "RDMA disabled: {}", why);
}

Error in_grace() {
  return disabled("the exporter is in a grace period; `sw-rdma-ctl resume` ends it");
}

// For as long as a key can outlive the request that it answered, with time to spare for the registration.
Duration key_lifetime(const ExportPolicy& policy) {
  return policy.lease + policy.read_timeout + LeaseTable::kKeepUnleased + std::chrono::seconds(10);
}

Result<ByteRange> range_in(const Needle& needle, const ReadRequest& request) {
  if (request.offset >= needle.length || request.length > needle.length - request.offset) {
    return fail(refusal::kOutOfRange, "range past the end of a needle of {} B", needle.length);
  }
  const ByteRange range{request.offset, request.length == 0 ? needle.length - request.offset : request.length};
  if (range.length > Exporter::kMaxRangeLength) {
    return fail(refusal::kTooLarge, "range longer than {}", format_size(Exporter::kMaxRangeLength));
  }
  return range;
}

}  // namespace

Exporter::Exporter(VolumeDirectories directories, const ExportPolicy& policy, VolumeServer& server, const Clock& clock)
    : policy_(policy),
      clock_(clock),
      leases_(clock, policy.pin_budget, policy.lease + policy.read_timeout),
      whole_volumes_(leases_, clock, policy.lease + policy.read_timeout + LeaseTable::kKeepUnleased),
      volumes_(std::move(directories), server, clock, key_lifetime(policy),
               [this](Opening opening) { revoke(opening); }),
      outage_(disabled(policy.enabled ? "the listener is starting" : policy.why_disabled)) {}

void Exporter::attach(std::shared_ptr<Fabric> fabric) {
  const MutexLock lock(mutex_);
  fabrics_.push_back(std::move(fabric));
}

void Exporter::detach(const Fabric& fabric) {
  MutexLock lock(mutex_);
  std::erase_if(fabrics_, [&](const FabricPtr& attached) { return attached.get() == &fabric; });
  lock.unlock();
  revoke(fabric);
}

void Exporter::explain_outage(std::string_view why) {
  const MutexLock lock(mutex_);
  outage_ = disabled(why);
}

Result<std::vector<HostPort>> Exporter::endpoints() const {
  if (grace_.holds()) return in_grace();
  return listeners();
}

Result<std::vector<HostPort>> Exporter::listeners() const {
  const MutexLock lock(mutex_);
  if (fabrics_.empty()) return outage_;
  std::vector<HostPort> addresses;
  std::ranges::transform(fabrics_, std::back_inserter(addresses), &Fabric::endpoint);
  return addresses;
}

std::vector<Result<Capability>> Exporter::prepare(std::span<const ReadRequest> requests, ClientId client,
                                                  Duration timeout, Duration wait_for_room, std::string_view machine) {
  const Instant give_up = clock_.now() + timeout;
  std::map<VolumeId, Result<std::shared_ptr<Volume>>> acquired;
  std::vector<Result<Capability>> answers;

  const auto answer = [&](const ReadRequest& request, const Claim& claim) -> Result<Capability> {
    if (!policy_.enabled) return endpoints().error();
    if (grace_.holds()) return in_grace();
    if (claim.ahead && clock_.now() >= give_up) return Error{refusal::kBusy, "busy: the batch ran out of time"};
    if (request.id == kTestNeedle) return prepare_test_needle(request, claim);
    auto volume = acquired.find(request.id.volume);
    if (volume == acquired.end())
      volume = acquired.emplace(request.id.volume, volumes_.acquire(request.id.volume)).first;
    SW_TRY(volume->second);
    return prepare_in(*volume->second, request, claim, give_up);
  };

  ++preparing_;  // before the look at the grace period, so that a drain sees one or the other
  answers.reserve(requests.size());
  for (const ReadRequest& request : requests) {
    const bool ahead = !answers.empty();
    const Claim claim{client, ahead, ahead ? Duration() : wait_for_room, machine};
    const Instant began = std::chrono::steady_clock::now();
    answers.push_back(answer(request, claim));
    const auto volume = acquired.find(request.id.volume);
    account(request, claim, volume != acquired.end() && volume->second, began, answers.back());
  }
  --preparing_;
  return answers;
}

void Exporter::account(const ReadRequest& request, const Claim& claim, bool volume_exists, Instant began,
                       const Result<Capability>& answer) {
  const std::uint64_t granted = answer ? answer->range.length : 0;
  const telemetry::IoSample sample{request.length == 0 ? granted : std::min(request.length, kMaxRangeLength),
                                   granted,
                                   !answer,
                                   began,
                                   std::chrono::steady_clock::now(),
                                   telemetry::take_queue_wait()};
  if (!answer) log::debug("needle {} refused: {}", without_cookie(request.id), answer.error().message);
  // Clients ask ahead until they are told to stop, and ask again in time.
  if (claim.ahead && answer.failed_with(refusal::kBusy)) return accounts_.count_refusal("too far ahead");
  accounts_.count(claim.machine, request.id.volume, volume_exists, sample, answer ? nullptr : &answer.error());
  if (!telemetry::tracing()) return;
  telemetry::trace({.operation = "grant",
                    .target = without_cookie(request.id),
                    .peer = std::string(claim.machine),
                    .bytes = granted,
                    .took = sample.ended - began,
                    .error = answer ? "" : answer.error().message});
}

std::size_t Exporter::leases() const {
  const bool preparing = preparing_ > 0;
  const std::size_t count = leases_.usage().leases + (clock_.now() < volume_keys_used_until_.load() ? 1 : 0);
  return std::max<std::size_t>(count, preparing ? 1 : 0);
}

void Exporter::release(ClientId client, std::span<const LeaseId> lease_ids) {
  leases_.release(client, lease_ids);
}

void Exporter::release_all(ClientId client) {
  if (client != ClientId{}) leases_.release_all(client);
}

void Exporter::check_files_and_leases() {
  volumes_.check_files();
  whole_volumes_.sweep();
  const WallTime now = clock_.wall_time();
  const auto behind = leases_.sweep([&](const RegionName& region) {
    const auto volume = volumes_.find_open(region.volume, region.opening);
    return volume && now < region.needle.expires && volume->still_holds(region.needle);
  });
  // Their keys are outliving key_lifetime().
  for (const VolumeId id : behind) volumes_.keep_watching(id);
}

Result<Exporter::FabricPtr> Exporter::fabric_at(std::string_view ip) const {
  const MutexLock lock(mutex_);
  if (fabrics_.empty()) return outage_;
  const auto named = std::ranges::find_if(fabrics_, [&](const FabricPtr& one) { return one->endpoint().host == ip; });
  return named != fabrics_.end() ? *named : fabrics_.front();
}

bool Exporter::is_attached(const FabricPtr& fabric) const {
  const MutexLock lock(mutex_);
  return std::ranges::find(fabrics_, fabric) != fabrics_.end();
}

// The needle is judged before the fabric is looked for: its verdict holds whenever RDMA comes back.
Result<Capability> Exporter::prepare_in(const std::shared_ptr<Volume>& volume, const ReadRequest& request,
                                        const Claim& claim, Instant give_up) {
  SW_ASSIGN(const Needle needle, volume->find(request.id, clock_.wall_time()));
  SW_ASSIGN(ByteRange range, range_in(needle, request));
  const ByteRange all{0, needle.length};
  if (range != all && needle.length <= kMaxCheckedLength) SW_TRY(needle.check_crc(volume->dat()));
  SW_ASSIGN(std::string block_sums, range == all ? std::string() : needle.block_sums(volume->dat()));
  SW_ASSIGN(const FabricPtr fabric, fabric_at(request.rdma_ip));
  const bool may_widen = request.may_widen && range != all && all.length <= kMaxRangeLength;

  // Each leaves `range` as what it has granted.
  const auto in_whole_volume = [&]() -> std::optional<Grant> {
    if (policy_.scope != Scope::kVolume) return std::nullopt;
    const auto payload = whole_volumes_.find(volume, fabric, needle.in_file(all), (give_up - clock_.now()) / 2);
    if (!payload) return std::nullopt;
    if (may_widen) range = all;
    volume_keys_used_until_ = clock_.now() + policy_.lease + policy_.read_timeout;
    return Grant{kNoLease, payload->part(range.offset, range.length)};
  };
  const auto in_own_region = [&]() -> Result<Grant> {
    const RegionName whole{volume->opening(), volume->id(), needle, 0, needle.length, fabric};
    if (may_widen && needs_more_queue_pairs(whole, *volume)) {
      if (auto widened =
              leases_.grant(whole, volume->dat(), {.client = claim.client, .ahead = true, .machine = claim.machine})) {
        range = all;
        return widened;
      }
    }
    const RegionName exact{volume->opening(), volume->id(), needle, range.offset, range.length, fabric};
    return leases_.grant(exact, volume->dat(),
                         {claim.client, claim.ahead, std::min(claim.wait, give_up - clock_.now()), claim.machine});
  };
  const std::optional<Grant> shared = in_whole_volume();
  const Result<Grant> grant = shared ? Result<Grant>(*shared) : in_own_region();

  // A revocation that ran meanwhile has missed what we registered, or started to.
  const bool volume_changed = !volumes_.find_open(volume->id(), volume->opening());
  const bool fabric_lost = !is_attached(fabric);
  if (volume_changed) revoke(volume->opening());
  if (fabric_lost) revoke(*fabric);
  SW_TRY(grant);
  if (volume_changed) return Error{refusal::kBusy, "busy: the volume has just changed"};
  if (fabric_lost) return Error{refusal::kBusy, "busy: the listener was just lost"};
  return Capability{fabric->endpoint(), *grant, range, needle.length, needle.crc, policy_.lease, std::move(block_sums)};
}

// Its regions go with their leases, since no volume holds them.
Result<Capability> Exporter::prepare_test_needle(const ReadRequest& request, const Claim& claim) {
  SW_TRY(TestFile::get());
  const auto& [file, needle] = *TestFile::get();
  SW_ASSIGN(const ByteRange range, range_in(needle, request));
  SW_ASSIGN(const FabricPtr fabric, fabric_at(request.rdma_ip));
  SW_ASSIGN(const Grant grant,
            leases_.grant({Opening{}, kTestNeedle.volume, needle, range.offset, range.length, fabric}, file, claim));
  if (!is_attached(fabric)) revoke(*fabric);
  return Capability{fabric->endpoint(), grant, range, needle.length, needle.crc, policy_.lease};
}

bool Exporter::needs_more_queue_pairs(const RegionName& whole, const Volume& volume) {
  if (leases_.has_region(whole)) return true;
  if (!volume.dat().in_memory(whole.in_file())) return false;
  // A small needle has just been read whole for its CRC, so a copy adds little.
  if (!whole.fabric->copies() || whole.length <= kMaxCheckedLength) return true;

  const MutexLock lock(mutex_);
  if (asked_once_.erase({whole.opening, whole.needle.id}) != 0) return true;
  if (asked_once_.size() >= kMaxAskedOnce) asked_once_.clear();
  asked_once_.emplace(whole.opening, whole.needle.id);
  return false;
}

void Exporter::revoke(Opening opening) {
  whole_volumes_.revoke(opening);
  leases_.revoke(opening);
}

void Exporter::revoke(const Fabric& fabric) {
  whole_volumes_.revoke(fabric);
  leases_.revoke(fabric);
}

}  // namespace sw::exporter
