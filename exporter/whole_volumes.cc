#include "exporter/whole_volumes.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw::exporter {
namespace {

using std::chrono::steady_clock;

constexpr std::size_t kRegisteredAtOnce = 4;

}  // namespace

WholeVolumes::WholeVolumes(LeaseTable& budget, const Clock& clock, Duration keep_for)
    : budget_(budget), clock_(clock), keep_for_(keep_for), workers_("register", kRegisteredAtOnce) {}

WholeVolumes::~WholeVolumes() {
  revoke_if([](const Registration&) { return true; });
}

std::optional<rdma::RemoteRange> WholeVolumes::Registration::locate(ByteRange in_file) const {
  const auto region = std::ranges::upper_bound(regions, in_file.offset, {}, [](auto& one) { return one.range.end(); });
  if (region == regions.end() || !region->range.contains(in_file)) return std::nullopt;
  return region->exposure->remote().part(in_file.offset - region->range.offset, in_file.length);
}

std::optional<rdma::RemoteRange> WholeVolumes::find(const std::shared_ptr<Volume>& volume,
                                                    const std::shared_ptr<Fabric>& fabric, ByteRange in_file,
                                                    Duration timeout) {
  // Bytes past this may belong to a write that fails, and be replaced.
  const std::uint64_t end = volume->indexed_end();

  MutexLock lock(mutex_);
  RegistrationPtr& listed = registrations_[{volume->opening(), fabric.get()}];
  if (!listed) listed = std::make_shared<Registration>(Registration{.opening = volume->opening(), .fabric = fabric});
  const RegistrationPtr registration = listed;
  registration->last_asked = clock_.now();
  if (const auto remote = registration->locate(in_file)) return remote;

  grow_if_due(registration, volume, end);
  if (!registration->growing_since) return std::nullopt;
  const Instant deadline = std::min(*registration->growing_since + kMaxWait, steady_clock::now() + timeout);
  settled_.wait_until(lock, deadline, [&]() SW_REQUIRES(mutex_) { return !registration->growing_since; });
  return registration->locate(in_file);
}

void WholeVolumes::grow_if_due(const RegistrationPtr& registration, const std::shared_ptr<Volume>& volume,
                               std::uint64_t end) {
  const ByteRange range = ByteRange::between(registration->covered(), end);
  if (registration->growing_since || clock_.now() < registration->next_attempt) return;
  if (range.empty() || range.length < std::min(kGrowthStep, registration->covered())) return;
  if (regions_ >= kMaxRegions) return put_off(*registration, *volume, "too many volumes are registered");

  const std::uint64_t pinned = budget_.set_aside(size_in_pages(range)) ? size_in_pages(range) : 0;
  if (pinned == 0 && !registration->fabric->pages_on_demand()) {
    return put_off(*registration, *volume, "it does not fit in the pin budget; raise --rdma.pin-budget");
  }
  ++regions_;
  registration->growing_since = steady_clock::now();
  workers_.submit([this, registration, volume, range, pinned] { grow(*registration, *volume, {range, pinned}); });
}

void WholeVolumes::put_off(Registration& registration, const Volume& volume, const std::string& obstacle) {
  registration.next_attempt = clock_.now() + kRetryAfter;
  if (std::exchange(registration.obstacle, obstacle) == obstacle) return;
  const std::uint64_t covered = registration.covered();
  log::info("volume {} is served by needle{}: {}", raw(volume.id()),
            covered == 0 ? "" : " past its first " + format_size(covered), obstacle);
}

void WholeVolumes::grow(Registration& registration, const Volume& volume, Region region) {
  const InterruptScope scope(registration.revoked.get_token());
  Fabric& fabric = *registration.fabric;
  const Status exposed = [&]() -> Status {
    if (region.pinned > 0) SW_TRY(budget_.vacate());
    const Instant began = steady_clock::now();
    auto exposure = region.pinned > 0 ? fabric.expose(volume.dat(), region.range)
                                      : fabric.expose_unpinned(volume.dat(), region.range);
    budget_.count_registration(began, region.range.length, exposure.ok());
    SW_ASSIGN(region.exposure, std::move(exposure));
    return {};
  }();

  MutexLock lock(mutex_);
  if (exposed && !registration.revoked.stop_requested()) {
    log::info("volume {} registered whole on {}: {}{}", raw(volume.id()), fabric.endpoint(),
              format_size(region.range.end()), region.pinned > 0 ? "" : ", paged on demand");
    registration.regions.push_back(std::move(region));
    registration.obstacle.clear();
  } else {
    if (!registration.revoked.stop_requested()) put_off(registration, volume, exposed.error().message);
    lock.unlock();
    destroy(std::move(region));
    lock.lock();
  }
  registration.growing_since.reset();
  settled_.notify_all();
}

void WholeVolumes::revoke(Opening opening) {
  revoke_if([&](const Registration& registration) { return registration.opening == opening; });
}

void WholeVolumes::revoke(const Fabric& fabric) {
  revoke_if([&](const Registration& registration) { return registration.fabric.get() == &fabric; });
}

void WholeVolumes::sweep() {
  const Instant now = clock_.now();
  revoke_if([&](const Registration& registration)
                SW_REQUIRES(mutex_) { return now - registration.last_asked >= keep_for_; });
}

void WholeVolumes::revoke_if(const std::function<bool(const Registration&)>& should_revoke) {
  std::vector<RegistrationPtr> taken;  // they keep the fabrics open
  std::vector<Region> regions;
  MutexLock lock(mutex_);
  std::erase_if(registrations_, [&](const auto& entry) SW_REQUIRES(mutex_) {
    Registration& registration = *entry.second;
    if (!should_revoke(registration)) return false;
    registration.revoked.request_stop();
    for (Region& region : std::exchange(registration.regions, {})) regions.push_back(std::move(region));
    taken.push_back(entry.second);
    return true;
  });
  lock.unlock();
  for (Region& region : regions) destroy(std::move(region));
}

// Its room is free only once its pages are.
void WholeVolumes::destroy(Region region) {
  region.exposure.reset();
  budget_.put_back(region.pinned);
  const MutexLock lock(mutex_);
  --regions_;
}

}  // namespace sw::exporter
