#include "daemon/vfs/moves.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/retry.h"

namespace sw {
namespace {

bool is_folder(const Entry& entry) {
  return entry.metadata.kind == FileKind::kDirectory;
}

}  // namespace

Moves::Moves(Filer& filer, Duration retry_time, const Clock& clock)
    : filer_(filer), retry_time_(retry_time), clock_(clock), finishers_("rename", 1) {}

Status Moves::move(const FilerPath& from, const FilerPath& to, const Entry& entry, Target target) {
  const InterruptScope shield({});
  const auto step = [&](const FilerPath& origin, const FilerPath& destination, Target found) {
    return move_directly({origin, destination, entry.metadata, found});
  };
  if (!to.parent().str().starts_with(from.str())) return step(from, to, target);

  // The filer takes /a to /ab/x for a move into itself. The name on the way is a visible one, in case of a crash.
  const FilerPath detour = from.parent().child(fmt::format("sw-rdma-renaming-{:016x}", random_u64()));
  SW_TRY(step(from, detour, Target::kFree));
  Status status = step(detour, to, target);
  if (!status && (status.failed_with(Errc::kUnavailable) || !step(detour, from, Target::kFree))) {
    log::error("{} may have been left at {} on its way to {}", from, detour, to);
  }
  return status;
}

Status Moves::move_directly(const Rename& rename) {
  Status first = rename.target == Target::kHalfRenamed ? finish(rename, false) : filer_.rename(rename.from, rename.to);
  if (first) return first;
  // Any other failure may also have come after the first half.
  const bool unknown = first.failed_with(Errc::kUnavailable);
  Status status = retry_unavailable(clock_, retry_time_, [&] { return finish(rename, !unknown); });
  if (status.failed_with(Errc::kNotFound) && !unknown) return first;
  if (!status.failed_with(Errc::kUnavailable)) return status;

  {
    const std::lock_guard lock(mutex_);
    unfinished_.push_back(rename);
    any_unfinished_ = true;
  }
  finishers_.submit([this, rename] {
    if (!retry_unavailable(clock_, std::chrono::years(1), [&] { return settle_once(rename.from); })) {
      log::error("{} may be half renamed to {}; if both exist, rename it again before removing either", rename.from,
                 rename.to);
    }
  });
  return status;
}

Result<bool> Moves::settle(const FilerPath& path) {
  if (!any_unfinished_) return false;
  return retry_unavailable(clock_, retry_time_, [&] { return settle_once(path); });
}

Result<bool> Moves::settle_once(const FilerPath& path) {
  SW_ASSIGN(const auto lock, lock_interruptibly(mutex_));
  const auto related = [&](const FilerPath& other) { return path.within(other) || other.within(path); };
  bool settled = false;
  for (auto at = unfinished_.begin(); at != unfinished_.end();) {
    if (!related(at->from) && !related(at->to)) {
      ++at;
      continue;
    }
    const Status finished = finish(*at, true);
    if (finished.failed_with(Errc::kUnavailable) || finished.failed_with(Errc::kInterrupted)) return finished.error();
    // Another attempt would fail in the same way, and hold up every change under either name.
    if (!finished && !finished.failed_with(Errc::kNotFound)) {
      log::error("{} may be half renamed to {}; if both exist, rename it again before removing either: {}", at->from,
                 at->to, finished.error().message);
    }
    at = unfinished_.erase(at);
    settled = true;
  }
  any_unfinished_ = !unfinished_.empty();
  return settled;
}

// kNotFound if the rename has not happened, and is not to be made now.
Status Moves::finish(const Rename& rename, bool only_if_begun) {
  const auto is_moved = [&](const std::optional<Entry>& entry) {
    return entry && is_same_object(rename.moved, entry->metadata);
  };
  SW_ASSIGN(const auto source, find(rename.from));
  SW_ASSIGN(const auto target, find(rename.to));
  const bool arrived = is_moved(target) || (is_moved(source) && target && are_duplicates(*source, *target));
  if (!is_moved(source)) return arrived ? Status() : fail(Errc::kNotFound, "{} was not renamed", rename.from);
  if (arrived) {
    return is_folder(*source) ? merge_folder(rename.from, rename.to)
                              : drop_duplicate(rename.from, *source, rename.to, *target);
  }
  // A newer filer begins by removing what has the new name.
  const bool begun = rename.target != Target::kFree && !target;
  if (only_if_begun && !begun) return fail(Errc::kNotFound, "{} was not renamed", rename.from);
  return filer_.rename(rename.from, rename.to);
}

// What another client has meanwhile put under the new name is never replaced: its namesake stays where it is.
Status Moves::merge_folder(const FilerPath& from, const FilerPath& to) {
  SW_TRY(for_each_entry(filer_, from, {}, [&](const Entry& source) -> Status {
    const FilerPath origin = from.child(source.name);
    const FilerPath destination = to.child(source.name);
    SW_ASSIGN(const auto target, find(destination));
    if (!target) return filer_.rename(origin, destination);
    if (is_folder(source) && is_folder(*target)) {
      const Status merged = merge_folder(origin, destination);
      return merged.failed_with(Errc::kNotEmpty) ? Status() : merged;
    }
    if (are_duplicates(source, *target)) return drop_duplicate(origin, source, destination, *target);
    log::warning("not moving {}, since another client has made {} during the rename; remove or rename one of them",
                 origin, destination);
    return {};
  }));
  return filer_.remove(from);
}

// Renaming again frees only the needles that the source lacks, which is right unless the target has changed since.
Status Moves::drop_duplicate(const FilerPath& from, const Entry& source, const FilerPath& to, const Entry& target) {
  const bool target_is_newer =
      target.metadata.modified > source.metadata.modified && target.metadata.changed > source.metadata.changed;
  return target_is_newer ? filer_.remove_keeping_data(from) : filer_.rename(from, to);
}

Result<std::optional<Entry>> Moves::find(const FilerPath& path) {
  auto entry = filer_.lookup(path);
  if (entry.failed_with(Errc::kNotFound)) return std::optional<Entry>();
  SW_TRY(entry);
  return std::optional(*std::move(entry));
}

}  // namespace sw
