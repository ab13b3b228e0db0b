#include "exporter/exporter.h"

#include <algorithm>
#include <map>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "exporter/refusal.h"

namespace sw::exporter {
namespace {

constexpr std::size_t kMostAskedOnce = 4096;

Error disabled(std::string_view why) {
  return fail(refusal::kDisabled, "RDMA disabled: {}", why);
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
  if (range.length > Exporter::kLongestRange) {
    return fail(refusal::kTooLarge, "range longer than {}", format_size(Exporter::kLongestRange));
  }
  return range;
}

}  // namespace

Exporter::Exporter(VolumeFolders folders, ExportPolicy policy, VolumeServer& server, const Clock& clock)
    : policy_(policy),
      clock_(clock),
      leases_(clock, policy.pin_budget, policy.lease + policy.read_timeout),
      whole_volumes_(leases_, clock, policy.lease + policy.read_timeout + LeaseTable::kKeepUnleased),
      volumes_(std::move(folders), server, clock, key_lifetime(policy), [this](Opening opening) { revoke(opening); }),
      outage_(disabled(policy.enabled ? "the listener is starting" : "the exporter runs with --rdma.enabled=false")) {}

void Exporter::attach(std::shared_ptr<Fabric> fabric) {
  const std::lock_guard lock(mutex_);
  fabrics_.push_back(std::move(fabric));
}

void Exporter::detach(const Fabric& fabric) {
  std::unique_lock lock(mutex_);
  std::erase_if(fabrics_, [&](const FabricPtr& attached) { return attached.get() == &fabric; });
  lock.unlock();
  revoke(fabric);
}

void Exporter::explain_outage(std::string_view why) {
  const std::lock_guard lock(mutex_);
  outage_ = disabled(why);
}

Result<std::vector<HostPort>> Exporter::endpoints() const {
  const std::lock_guard lock(mutex_);
  if (fabrics_.empty()) return outage_;
  std::vector<HostPort> addresses;
  std::ranges::transform(fabrics_, std::back_inserter(addresses), &Fabric::endpoint);
  return addresses;
}

std::vector<Result<Capability>> Exporter::prepare(std::span<const ReadRequest> requests, ClientId client,
                                                  Duration patience, Duration wait_for_room, std::string_view machine) {
  const Instant give_up = clock_.now() + patience;
  std::map<VolumeId, Result<std::shared_ptr<Volume>>> acquired;
  std::vector<Result<Capability>> answers;

  const auto answer = [&](const ReadRequest& request) -> Result<Capability> {
    if (!policy_.enabled) return endpoints().error();
    const bool ahead = !answers.empty();
    if (ahead && clock_.now() >= give_up) return Error{refusal::kBusy, "busy: the batch ran out of time"};
    auto volume = acquired.find(request.id.volume);
    if (volume == acquired.end())
      volume = acquired.emplace(request.id.volume, volumes_.acquire(request.id.volume)).first;
    SW_TRY(volume->second);
    return prepare_in(*volume->second, request, {client, ahead, ahead ? Duration() : wait_for_room, machine}, give_up);
  };

  answers.reserve(requests.size());
  for (const ReadRequest& request : requests) {
    const auto& last = answers.emplace_back(answer(request));
    // Without the cookie, which is the secret part of a file id.
    if (!last)
      log::debug("needle {},{:x} refused: {}", raw(request.id.volume), raw(request.id.needle), last.error().message);
  }
  return answers;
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
  const std::lock_guard lock(mutex_);
  if (fabrics_.empty()) return outage_;
  const auto named = std::ranges::find_if(fabrics_, [&](const FabricPtr& one) { return one->endpoint().host == ip; });
  return named != fabrics_.end() ? *named : fabrics_.front();
}

bool Exporter::is_attached(const FabricPtr& fabric) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::find(fabrics_, fabric) != fabrics_.end();
}

// The needle is judged before the fabric is looked for: its verdict holds whenever RDMA comes back.
Result<Capability> Exporter::prepare_in(const std::shared_ptr<Volume>& volume, const ReadRequest& request,
                                        const Claim& claim, Instant give_up) {
  SW_ASSIGN(const Needle needle, volume->find(request.id, clock_.wall_time()));
  SW_ASSIGN(ByteRange range, range_in(needle, request));
  const ByteRange all{0, needle.length};
  if (range != all && needle.length <= kLongestChecked) SW_TRY(needle.check_crc(volume->dat()));
  SW_ASSIGN(const FabricPtr fabric, fabric_at(request.rdma_ip));
  const bool may_widen = request.may_widen && range != all && all.length <= kLongestRange;

  // Each leaves `range` as what it has granted.
  const auto in_whole_volume = [&]() -> std::optional<Grant> {
    if (policy_.scope != Scope::kVolume) return std::nullopt;
    const auto payload = whole_volumes_.find(volume, fabric, needle.in_file(all), (give_up - clock_.now()) / 2);
    if (!payload) return std::nullopt;
    if (may_widen) range = all;
    return Grant{kNoLease, payload->part(range.offset, range.length)};
  };
  const auto in_own_region = [&]() -> Result<Grant> {
    const RegionName whole{volume->opening(), volume->id(), needle, 0, needle.length, fabric};
    if (may_widen && worth_widening(whole, *volume)) {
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
  return Capability{fabric->endpoint(), *grant, range, needle.length, needle.crc, policy_.lease};
}

bool Exporter::worth_widening(const RegionName& whole, const Volume& volume) {
  if (leases_.has_region(whole)) return true;
  if (!volume.dat().in_memory(whole.in_file())) return false;
  // A small needle has just been read whole for its CRC, so a copy adds little.
  if (!whole.fabric->copies() || whole.length <= kLongestChecked) return true;

  const std::lock_guard lock(mutex_);
  if (asked_once_.erase({whole.opening, whole.needle.id}) != 0) return true;
  if (asked_once_.size() >= kMostAskedOnce) asked_once_.clear();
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
