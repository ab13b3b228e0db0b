#include "exporter/volume_set.h"

#include <sys/resource.h>

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "exporter/refusal.h"

namespace sw::exporter {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kTurnsPerCheck = 2;
constexpr Duration kBetweenWarnings = 1min;
constexpr const char* kWithdrawn = "the operator has removed it";

// The volume server may close a volume's files a moment before it calls the volume unmounted.
constexpr std::uint8_t kQuestionsAfterNews = 2;

// Each volume takes two descriptors, and a quarter of the limit is left for connections.
std::size_t max_open_volumes() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return VolumeSet::kMaxOpen;
  return std::clamp<rlim_t>(limit.rlim_cur / 8 * 3, 1, VolumeSet::kMaxOpen);
}

}  // namespace

VolumeSet::VolumeSet(VolumeDirectories directories, VolumeServer& server, const Clock& clock, Duration watch_for,
                     OnRetired on_retired)
    : directories_(std::move(directories)),
      server_(server),
      clock_(clock),
      watch_for_(watch_for),
      on_retired_(std::move(on_retired)),
      max_open_(max_open_volumes()) {}

Result<std::shared_ptr<Volume>> VolumeSet::acquire(VolumeId id) {
  if (auto volume = reuse(id)) return volume;
  auto volume = open(id);
  if (!volume) return refuse(id, volume.error());
  return volume;
}

VolumeSet::State VolumeSet::state_of(VolumeId id) const {
  const MutexLock lock(mutex_);
  if (withdrawn_.contains(id)) return State::kWithdrawn;
  return open_.contains(id) ? State::kOpen : State::kIdle;
}

void VolumeSet::withdraw(VolumeId id) {
  MutexLock lock(mutex_);
  const bool is_news = withdrawn_.insert(id).second;
  lock.unlock();
  if (is_news) log::info("volume {} is not exported until AddExport", raw(id));
  retire(id, kWithdrawn);
}

Status VolumeSet::offer(VolumeId id) {
  MutexLock lock(mutex_);
  if (withdrawn_.erase(id) > 0) log::info("volume {} is exported again", raw(id));
  lock.unlock();
  return open_for_operator(id);
}

Status VolumeSet::open_for_operator(VolumeId id) {
  const auto volume = open(id);
  // One that is still empty is opened at its first read.
  if (volume || volume.failed_with(Errc::kNotFound)) return {};
  return fail(volume.error().code, "volume {} can't be exported: {}", raw(id), volume.error().message);
}

Status VolumeSet::reopen(VolumeId id) {
  if (state_of(id) == State::kWithdrawn)
    return fail(Errc::kUnsupported, "volume {} was removed; use AddExport", raw(id));
  retire(id, "the operator asked for it to be read again");
  return open_for_operator(id);
}

std::shared_ptr<Volume> VolumeSet::find_open(VolumeId id, Opening opening) const {
  const MutexLock lock(mutex_);
  const auto found = open_.find(id);
  return found != open_.end() && found->second.volume->opening() == opening ? found->second.volume : nullptr;
}

void VolumeSet::keep_watching(VolumeId id) {
  const MutexLock lock(mutex_);
  if (const auto found = open_.find(id); found != open_.end()) found->second.used = clock_.now();
}

void VolumeSet::check_files() {
  for (const auto& volume : due_for(kFiles)) {
    const Status status = volume->refresh_unless_busy();
    if (status.failed_with(Errc::kWouldBlock)) {
      check_again(volume->id(), kFiles);
    } else if (!status) {
      retire(*volume, status.error().message);
    }
  }
}

void VolumeSet::check_mounts() {
  for (const auto& volume : due_for(kMount)) {
    // A timeout may be this volume's alone, so the others are still asked about.
    if (!confirm_mounted(*volume).failed_with(Errc::kTimedOut)) continue;
    if (current_interrupt().stop_requested()) return;
    check_again(volume->id(), kMount);
  }
}

std::shared_ptr<Volume> VolumeSet::reuse(VolumeId id) {
  MutexLock lock(mutex_);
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
  if (state_of(id) == State::kWithdrawn) return Error{Errc::kUnsupported, kWithdrawn};
  const auto mounted = server_.status_of(id);
  if (mounted.failed_with(Errc::kNotFound)) return Error{Errc::kUnsupported, mounted.error().message};
  SW_TRY(mounted);
  SW_ASSIGN(auto volume, Volume::open(directories_, id, mounted->collection));
  if (volume->revision() != mounted->revision) {
    return Error{Errc::kStale,
                 "its files are not the ones that the volume server has open; if this lasts, check --dir"};
  }

  volume = admit(std::move(volume));
  if (!volume) return Error{Errc::kUnsupported, kWithdrawn};
  if (const Status status = volume->refresh(); !status) {
    retire(*volume, status.error().message);
    return status.error();
  }
  return volume;
}

// Returns the volume that is in the set, which is another if a second thread was quicker. Null if it has just been
// withdrawn.
std::shared_ptr<Volume> VolumeSet::admit(std::shared_ptr<Volume> volume) {
  const bool covered = watch_.cover(volume->dat()) && watch_.cover(volume->idx());
  MutexLock lock(mutex_);
  if (withdrawn_.contains(volume->id())) return nullptr;
  std::shared_ptr<Volume> coldest;
  if (open_.size() >= max_open_ && !open_.contains(volume->id())) {
    const auto oldest = std::ranges::min_element(open_, {}, [](const auto& item) { return item.second.used; });
    coldest = std::move(open_.extract(oldest).mapped().volume);
  }
  volume = open_.try_emplace(volume->id(), Entry{volume, clock_.now(), covered}).first->second.volume;
  lock.unlock();

  if (coldest) {
    revoke(*coldest, fmt::format("{} volumes are open{}", max_open_,
                                 max_open_ < kMaxOpen ? "; for more, raise `ulimit -Hn` or LimitNOFILE" : ""));
  }
  log::debug("volume {} registered from {}", raw(volume->id()), volume->dat().path());
  return volume;
}

// Retires the volume on any failure but kTimedOut: a server that is merely slow has unmounted nothing.
Status VolumeSet::confirm_mounted(const Volume& volume) {
  const auto mounted = server_.status_of(volume.id());
  if (mounted && mounted->revision == volume.revision()) return {};
  const Error cause = mounted ? Error{Errc::kStale, "it was vacuumed"} : mounted.error();
  if (cause.code != Errc::kTimedOut) retire(volume, cause.message);
  if (cause.code == Errc::kUnavailable) {
    // That goes for the others too, with or without news of them.
    const MutexLock lock(mutex_);
    server_in_doubt_ = true;
  }
  return cause;
}

void VolumeSet::retire(const Volume& volume, std::string_view why) {
  {
    const MutexLock lock(mutex_);
    const auto found = open_.find(volume.id());
    if (found == open_.end() || found->second.volume.get() != &volume) return;
    open_.erase(found);
  }
  revoke(volume, why);
}

void VolumeSet::retire(VolumeId id, std::string_view why) {
  MutexLock lock(mutex_);
  const auto entry = open_.extract(id);
  lock.unlock();
  if (entry) revoke(*entry.mapped().volume, why);
}

// The volume has left the set.
void VolumeSet::revoke(const Volume& volume, std::string_view why) {
  on_retired_(volume.opening());
  log::info("volume {} closed and its keys revoked: {}", raw(volume.id()), why);
}

// Those that may hold keys come first.
std::vector<std::shared_ptr<Volume>> VolumeSet::due_for(Check check) {
  const MutexLock lock(mutex_);
  take_news();
  const Instant now = clock_.now();
  std::vector<std::shared_ptr<Volume>> due;
  for (const bool in_use : {true, false}) {
    VolumeId& last_turn = in_use ? cursors_[check].in_use : cursors_[check].idle;
    std::size_t turns = 0;
    auto item = open_.upper_bound(last_turn);
    for (std::size_t seen = 0; seen < open_.size(); ++seen, ++item) {
      if (item == open_.end()) item = open_.begin();
      Entry& entry = item->second;
      if ((now - entry.used <= watch_for_) != in_use) continue;
      if (entry.owed[check] > 0) {
        --entry.owed[check];
      } else if (entry.covered || !in_use) {
        if (turns == kTurnsPerCheck) continue;
        ++turns;
        last_turn = item->first;
      }
      due.push_back(entry.volume);
    }
  }
  return due;
}

void VolumeSet::take_news() {
  const DirectoryWatch::News news = watch_.take_news();
  const auto disturb = [](Entry& entry) { entry.owed = {1, kQuestionsAfterNews}; };
  if (std::exchange(server_in_doubt_, false) || news.incomplete) {
    for (auto& [id, entry] : open_) disturb(entry);
  }
  for (const VolumeId id : news.disturbed) {
    if (const auto found = open_.find(id); found != open_.end()) disturb(found->second);
  }
  for (const VolumeId id : news.written) {
    if (const auto found = open_.find(id); found != open_.end()) found->second.owed[kFiles] = 1;
  }
}

// An idle volume holds no keys, and can wait for its turn.
void VolumeSet::check_again(VolumeId id, Check check) {
  const MutexLock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end() || clock_.now() - found->second.used > watch_for_) return;
  found->second.owed[check] = std::max<std::uint8_t>(found->second.owed[check], 1);
}

// The operator gets the cause; a client learns nothing about our paths.
Error VolumeSet::refuse(VolumeId id, const Error& cause) {
  if (cause.code == Errc::kNotFound) return refusal::not_found();

  auto level = log::Level::kDebug;
  if (const bool ordinary = cause.code == Errc::kUnsupported || cause.code == Errc::kBusy; !ordinary) {
    const MutexLock lock(mutex_);
    if (clock_.now() >= quiet_until_) {
      quiet_until_ = clock_.now() + kBetweenWarnings;
      level = log::Level::kWarning;
    }
  }
  log::at(level, "volume {} not registered: {}", raw(id), cause.message);

  if (cause.code == Errc::kCorrupt) return cause;
  if (cause.code == Errc::kTimedOut) return {refusal::kBusy, "busy: the volume server is slow"};
  return {refusal::kVolumeNotRegistered, "volume not registered"};
}

}  // namespace sw::exporter
