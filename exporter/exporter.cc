#include "exporter/exporter.h"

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
      volumes_(std::move(folders), server, clock, key_lifetime(policy), [this](Opening opening) { revoke(opening); }),
      leases_(disabled(policy.enabled ? "the listener is starting" : "the exporter runs with --rdma.enabled=false")) {}

void Exporter::attach(std::shared_ptr<Fabric> fabric) {
  replace_leases(std::make_shared<LeaseTable>(std::move(fabric), clock_, policy_.pin_budget,
                                              policy_.lease + policy_.read_timeout));
}

void Exporter::detach(const std::string& why) {
  replace_leases(disabled(why));
}

Result<HostPort> Exporter::endpoint() const {
  SW_ASSIGN(const auto table, leases());
  return table->fabric().endpoint();
}

std::vector<Result<Capability>> Exporter::prepare(std::span<const ReadRequest> requests, ClientId client,
                                                  Duration patience) {
  const Instant give_up = clock_.now() + patience;
  std::map<VolumeId, Result<std::shared_ptr<Volume>>> acquired;
  std::vector<Result<Capability>> answers;

  const auto answer = [&](const ReadRequest& request) -> Result<Capability> {
    if (!policy_.enabled) return leases().error();
    if (!answers.empty() && clock_.now() >= give_up) return Error{refusal::kBusy, "busy: the batch ran out of time"};
    auto volume = acquired.find(request.id.volume);
    if (volume == acquired.end())
      volume = acquired.emplace(request.id.volume, volumes_.acquire(request.id.volume)).first;
    SW_TRY(volume->second);
    return prepare_in(**volume->second, request, client);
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
  if (const auto table = leases()) (*table)->release(client, lease_ids);
}

void Exporter::release_all(ClientId client) {
  if (const auto table = leases(); table && client != ClientId{}) (*table)->release_all(client);
}

void Exporter::check_files_and_leases() {
  volumes_.check_files();
  const auto table = leases();
  if (!table) return;
  const WallTime now = clock_.wall_time();
  const auto behind = (*table)->sweep([&](const RegionName& region) {
    const auto volume = volumes_.find_open(region.volume, region.opening);
    return volume && now < region.needle.expires && volume->still_holds(region.needle);
  });
  // Their keys are outliving key_lifetime().
  for (const VolumeId id : behind) volumes_.keep_watching(id);
}

Result<std::shared_ptr<LeaseTable>> Exporter::leases() const {
  const std::lock_guard lock(mutex_);
  return leases_;
}

// The old table goes with the argument, after the lock.
void Exporter::replace_leases(Result<std::shared_ptr<LeaseTable>> table) {
  const std::lock_guard lock(mutex_);
  std::swap(leases_, table);
}

// The needle is judged before the fabric is looked for: its verdict holds whenever RDMA comes back.
Result<Capability> Exporter::prepare_in(const Volume& volume, const ReadRequest& request, ClientId client) {
  SW_ASSIGN(const Needle needle, volume.find(request.id, clock_.wall_time()));
  SW_ASSIGN(const ByteRange range, range_in(needle, request));
  const bool partial = range.length < needle.length;
  if (partial && needle.length <= kLongestChecked) SW_TRY(needle.check_crc(volume.dat()));
  SW_ASSIGN(const auto table, leases());

  const RegionName exact{volume.opening(), volume.id(), needle, range.offset, range.length};
  const RegionName whole{volume.opening(), volume.id(), needle, 0, needle.length};
  bool widened = partial && request.may_widen && worth_widening(whole, volume, *table);
  auto grant = table->grant(widened ? whole : exact, volume.dat(), client);
  if (!grant && std::exchange(widened, false)) grant = table->grant(exact, volume.dat(), client);
  SW_TRY(grant);

  // A revocation that ran while we were registering has missed this region.
  if (!volumes_.find_open(volume.id(), volume.opening())) {
    table->revoke(volume.opening());
    return Error{refusal::kBusy, "busy: the volume has just changed"};
  }
  return Capability{table->fabric().endpoint(),
                    *grant,
                    widened ? ByteRange{0, needle.length} : range,
                    needle.length,
                    needle.crc,
                    policy_.lease};
}

bool Exporter::worth_widening(const RegionName& whole, const Volume& volume, const LeaseTable& table) {
  if (whole.length > kLongestRange) return false;
  if (table.has_region(whole)) return true;
  if (!volume.dat().in_memory(whole.in_file())) return false;
  // A small needle has just been read whole for its CRC, so a copy adds little.
  if (!table.fabric().copies() || whole.length <= kLongestChecked) return true;

  const std::lock_guard lock(mutex_);
  if (asked_once_.erase(whole) != 0) return true;
  if (asked_once_.size() >= kMostAskedOnce) asked_once_.clear();
  asked_once_.insert(whole);
  return false;
}

void Exporter::revoke(Opening opening) {
  if (const auto table = leases()) (*table)->revoke(opening);
}

}  // namespace sw::exporter
