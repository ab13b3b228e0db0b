#include "daemon/vfs/moves.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/retry.h"

namespace sw {

Moves::Moves(Filer& filer, Duration retry_time, const Clock& clock)
    : filer_(filer), retry_time_(retry_time), clock_(clock), finishers_("rename", 1) {}

Status Moves::move(const FilerPath& from, const FilerPath& to, const Entry& entry) {
  const InterruptScope shield({});
  const std::uint64_t inode = entry.metadata.inode;
  if (!to.parent().str().starts_with(from.str())) return move_directly(from, to, inode);

  // The filer takes /a to /ab/x for a move into itself. The name on the way is a visible one, in case of a crash.
  const FilerPath detour = from.parent().child(fmt::format("sw-rdma-renaming-{:016x}", random_u64()));
  SW_TRY(move_directly(from, detour, inode));
  Status status = move_directly(detour, to, inode);
  if (!status && (status.failed_with(Errc::kUnavailable) || !move_directly(detour, from, inode))) {
    log::error("{} may have been left at {} on its way to {}", from, detour, to);
  }
  return status;
}

Status Moves::move_directly(const FilerPath& from, const FilerPath& to, std::uint64_t inode) {
  Status first = filer_.rename(from, to);
  if (first) return first;
  // Any other failure may also have come after the first half.
  const bool unknown = first.failed_with(Errc::kUnavailable);
  Status status = retry_unavailable(clock_, retry_time_, [&] { return finish(from, to, inode, !unknown); });
  if (status.failed_with(Errc::kNotFound) && !unknown) return first;
  if (!status.failed_with(Errc::kUnavailable)) return status;

  {
    const std::lock_guard lock(mutex_);
    unfinished_.push_back({from, to, inode});
    any_unfinished_ = true;
  }
  finishers_.submit([this, from, to] {
    if (!retry_unavailable(clock_, std::chrono::years(1), [&] { return settle_once(from); })) {
      log::error("{} may be half renamed to {}; if both exist, rename it again before removing either", from, to);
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
    const Status finished = finish(at->from, at->to, at->inode, true);
    if (!finished && !finished.failed_with(Errc::kNotFound)) return finished.error();
    at = unfinished_.erase(at);
    settled = true;
  }
  any_unfinished_ = !unfinished_.empty();
  return settled;
}

// Repeating a rename is harmless: the new name is written with the same needles, and folders merge.
Status Moves::finish(const FilerPath& from, const FilerPath& to, std::uint64_t inode, bool only_if_begun) {
  const auto is_at = [&](const FilerPath& path) -> Result<bool> {
    const auto entry = filer_.lookup(path);
    if (!entry && !entry.failed_with(Errc::kNotFound)) return entry.error();
    return entry && entry->metadata.inode == inode;
  };
  SW_ASSIGN(const bool at_source, is_at(from));
  SW_ASSIGN(const bool at_target, is_at(to));
  if (at_source && (at_target || !only_if_begun)) return filer_.rename(from, to);
  if (!at_target) return fail(Errc::kNotFound, "{} was not renamed", from);
  return {};
}

}  // namespace sw
