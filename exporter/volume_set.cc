#include "exporter/volume_set.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "exporter/refusal.h"

namespace sw::exporter {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kIdlePerCheck = 2;
constexpr Duration kBetweenWarnings = 1min;

}  // namespace

VolumeSet::VolumeSet(VolumeFolders folders, VolumeServer& server, const Clock& clock, Duration watch_for,
                     OnRetired on_retired)
    : folders_(std::move(folders)),
      server_(server),
      clock_(clock),
      watch_for_(watch_for),
      on_retired_(std::move(on_retired)) {}

Result<std::shared_ptr<Volume>> VolumeSet::acquire(VolumeId id) {
  if (auto volume = reuse(id)) return volume;
  auto volume = open(id);
  if (!volume) return refuse(id, volume.error());
  return volume;
}

std::shared_ptr<Volume> VolumeSet::find_open(VolumeId id, Opening opening) const {
  const std::lock_guard lock(mutex_);
  const auto found = open_.find(id);
  return found != open_.end() && found->second.volume->opening() == opening ? found->second.volume : nullptr;
}

void VolumeSet::keep_watching(VolumeId id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = open_.find(id); found != open_.end()) found->second.used = clock_.now();
}

void VolumeSet::check_files() {
  for (const auto& volume : due_for_check(file_cursor_)) {
    if (const Status status = volume->refresh_unless_busy(); !status) retire(*volume, status.error().message);
  }
}

void VolumeSet::check_mounts() {
  for (const auto& volume : due_for_check(mount_cursor_)) {
    // A timeout may be this volume's alone, so the others are still asked about.
    if (confirm_mounted(*volume).failed_with(Errc::kTimedOut) && current_interrupt().stop_requested()) return;
  }
}

std::shared_ptr<Volume> VolumeSet::reuse(VolumeId id) {
  std::unique_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return nullptr;
  Entry& entry = found->second;
  // A volume in use is checked regularly, so only the first request after a pause has to ask.
  const Instant now = clock_.now();
  const bool must_ask = now - entry.used > watch_for_;
  entry.used = now;
  auto volume = entry.volume;
  lock.unlock();

  if (must_ask) {
    if (const Status status = confirm_mounted(*volume); !status && !status.failed_with(Errc::kTimedOut)) return nullptr;
  }
  if (const Status status = volume->refresh(); !status) {
    retire(*volume, status.error().message);
    return nullptr;
  }
  return volume;
}

Result<std::shared_ptr<Volume>> VolumeSet::open(VolumeId id) {
  const auto mounted = server_.status_of(id);
  if (mounted.failed_with(Errc::kNotFound)) return Error{Errc::kUnsupported, mounted.error().message};
  SW_TRY(mounted);
  SW_ASSIGN(auto volume, Volume::open(folders_, id, mounted->collection));
  if (volume->revision() != mounted->revision) {
    return Error{Errc::kStale,
                 "its files are not the ones that the volume server has open; if this lasts, check --dir"};
  }

  volume = admit(std::move(volume));
  if (const Status status = volume->refresh(); !status) {
    retire(*volume, status.error().message);
    return status.error();
  }
  return volume;
}

// Returns the volume that is in the set, which is another if a second thread was quicker.
std::shared_ptr<Volume> VolumeSet::admit(std::shared_ptr<Volume> volume) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Volume> coldest;
  if (open_.size() >= kMostOpen) {
    coldest = std::ranges::min_element(open_, {}, [](const auto& item) { return item.second.used; })->second.volume;
  }
  volume = open_.try_emplace(volume->id(), Entry{volume, clock_.now()}).first->second.volume;
  lock.unlock();

  if (coldest) retire(*coldest, "too many volumes are open");
  log::debug("volume {} registered from {}", raw(volume->id()), volume->dat().path());
  return volume;
}

// Retires the volume on any failure but kTimedOut: a server that is merely slow has unmounted nothing.
Status VolumeSet::confirm_mounted(const Volume& volume) {
  const auto mounted = server_.status_of(volume.id());
  if (mounted && mounted->revision == volume.revision()) return {};
  const Error cause = mounted ? Error{Errc::kStale, "it was vacuumed"} : mounted.error();
  if (cause.code != Errc::kTimedOut) retire(volume, cause.message);
  return cause;
}

void VolumeSet::retire(const Volume& volume, std::string_view why) {
  {
    const std::lock_guard lock(mutex_);
    const auto found = open_.find(volume.id());
    if (found == open_.end() || found->second.volume.get() != &volume) return;
    open_.erase(found);
  }
  on_retired_(volume.opening());
  log::info("volume {} closed and its keys revoked: {}", raw(volume.id()), why);
}

std::vector<std::shared_ptr<Volume>> VolumeSet::due_for_check(VolumeId& idle_cursor) {
  const std::lock_guard lock(mutex_);
  const Instant now = clock_.now();
  std::vector<std::shared_ptr<Volume>> due;
  std::size_t idle_taken = 0;
  auto item = open_.upper_bound(idle_cursor);
  for (std::size_t seen = 0; seen < open_.size(); ++seen, ++item) {
    if (item == open_.end()) item = open_.begin();
    if (now - item->second.used > watch_for_) {
      if (idle_taken == kIdlePerCheck) continue;
      ++idle_taken;
      idle_cursor = item->first;
    }
    due.push_back(item->second.volume);
  }
  return due;
}

// The operator gets the cause; a client learns nothing about our paths.
Error VolumeSet::refuse(VolumeId id, const Error& cause) {
  if (cause.code == Errc::kNotFound) return refusal::not_found();

  auto level = log::Level::kDebug;
  if (const bool ordinary = cause.code == Errc::kUnsupported || cause.code == Errc::kBusy; !ordinary) {
    const std::lock_guard lock(mutex_);
    if (clock_.now() >= quiet_until_) {
      quiet_until_ = clock_.now() + kBetweenWarnings;
      level = log::Level::kWarning;
    }
  }
  if (log::enabled(level)) log::write(level, fmt::format("volume {} not registered: {}", raw(id), cause.message));

  if (cause.code == Errc::kCorrupt) return cause;
  if (cause.code == Errc::kTimedOut) return {refusal::kBusy, "busy: the volume server is slow"};
  return {refusal::kVolumeNotRegistered, "volume not registered"};
}

}  // namespace sw::exporter
