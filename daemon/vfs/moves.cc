#include "daemon/vfs/moves.h"

#include <ranges>
#include <vector>

#include "common/base/hash.h"
#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"

namespace sw {
namespace {

constexpr std::string_view kDetourPrefix = "sw-rdma-renaming-";

// An unfinished rename may be waiting for the locks of another, so each has a thread.
constexpr std::size_t kMaxFinishers = 256;

// How long a new daemon holds up the mount for the renames that it has inherited, and how often it looks.
constexpr Duration kMaxStartDelay = std::chrono::seconds(2);
constexpr Duration kStartPoll = std::chrono::milliseconds(5);

bool is_directory(const Entry& entry) {
  return entry.metadata.kind == FileKind::kDirectory;
}

// The filer takes /a to /ab/x for a move into itself. The name on the way is a visible one, in case of a crash.
std::optional<FilerPath> detour_for(Transaction& transaction, const FilerPath& from, const FilerPath& to) {
  if (!to.parent().str().starts_with(from.str())) return std::nullopt;
  return from.parent().child(fmt::format("{}{:016x}", kDetourPrefix, transaction.id()));
}

// No other mount moves anything to or from such a name.
bool is_private(const FilerPath& path) {
  return is_hidden_name(path.name()) || path.name().starts_with(kDetourPrefix);
}

// The lower half of one of Metadata::namings. The upper half is random.
std::uint32_t naming_hash(const FilerPath& path) {
  return static_cast<std::uint32_t>(stable_hash(path.str()));
}

// What it means that both of a rename's names lead to its file. Half a rename of a hard link looks just like two links,
// but for those another host must have given the file one of the two names since.
enum class Duplicate { kHalfRename, kTwoLinks, kEither };

Duplicate classify_duplicate(const Moves::Rename& rename, const Metadata& source, const Metadata& target) {
  if (source.hard_link_id.empty() || source.hard_link_id != target.hard_link_id) return Duplicate::kHalfRename;
  for (const std::uint64_t naming : std::views::reverse(source.namings)) {
    if (!rename.moved.namings.empty() && naming == rename.moved.namings.back()) return Duplicate::kHalfRename;
    const auto hash = static_cast<std::uint32_t>(naming);
    if (hash == naming_hash(rename.from) || hash == naming_hash(rename.to)) return Duplicate::kTwoLinks;
  }
  return source.namings.size() < Metadata::kMaxNamings ? Duplicate::kHalfRename : Duplicate::kEither;
}

// After half a rename, the record that both names share does not count the new one. The ctime that this leaves tells a
// repeat that it has been done.
Status count_new_link(Transaction& transaction, const FilerPath& to, Entry target, Timestamp began_at) {
  // A directory can hold several of the file's names.
  const Timestamp counted_at{began_at.seconds,
                             began_at.nanoseconds ^ static_cast<std::uint32_t>(stable_hash(to.str()) % 512)};
  if (std::exchange(target.metadata.changed, counted_at) == counted_at) return {};
  ++target.metadata.links;
  SW_TRY(transaction.update(to, target));
  return {};
}

// Renaming again frees only the needles that the source lacks, which is right unless the target has changed since.
Status drop_duplicate(Transaction& transaction, const FilerPath& from, const Entry& source, const FilerPath& to,
                      const Entry& target, Timestamp began_at) {
  const std::string& link = source.metadata.hard_link_id;
  if (!link.empty() && link == target.metadata.hard_link_id) {
    // A newer filer would count a name out and then in again, and a break between the two would have the data freed.
    SW_TRY(count_new_link(transaction, to, target, began_at));
    return transaction.remove_keeping_data(from);
  }
  const bool target_is_newer =
      target.metadata.modified > source.metadata.modified && target.metadata.changed > source.metadata.changed;
  return target_is_newer ? transaction.remove_keeping_data(from) : transaction.rename(from, to);
}

void report_unfinished(const Moves::Rename& rename, const Error& cause) {
  log::error("{} may be half renamed to {}; if both exist, rename it again before removing either: {}", rename.from,
             rename.to, cause.message);
}

}  // namespace

// A rename whose outcome is not known, which the next daemon finds too.
struct Moves::Unfinished {
  Unfinished(Rename begun, handover::Slot saved, Transaction locks)
      : rename(std::move(begun)), slot(std::move(saved)), transaction(std::move(locks)) {}

  const Rename rename;
  std::atomic<bool> attempted = false;
  std::timed_mutex attempting;  // guards the rest
  handover::Slot slot;

  // Until it is finished. It keeps its locks between attempts, or another mount could remove one of the two names.
  std::optional<Transaction> transaction;
};

Moves::Moves(Filer& filer, TransactionManager& transactions, Duration retry_time, const Clock& clock,
             const handover::RestoredState& restored_state)
    : filer_(filer),
      transactions_(transactions),
      retry_time_(retry_time),
      clock_(clock),
      store_(restored_state.store),
      last_number_(restored_state.numbers_from()),
      finishers_("rename", kMaxFinishers) {
  for (const auto& [number, left] : restored_state.saved.renames) {
    const auto from = FilerPath::parse(left.from());
    const auto to = FilerPath::parse(left.to());
    if (!from || !to) continue;
    // Only what has begun is finished, which replaces nothing more, so it is enough to know that there was a target.
    const Rename rename{.from = *from,
                        .to = *to,
                        .moved = {.kind = left.directory() ? FileKind::kDirectory : FileKind::kRegular,
                                  .inode = left.inode(),
                                  .hard_link_id = left.hard_link_id(),
                                  .identity = {left.file_id(), left.upload(), left.first_needle()},
                                  .namings = {left.naming()}},
                        .replaced = left.replaces() ? std::optional(Metadata()) : std::nullopt,
                        .began_at = Timestamp::of(clock_.wall_time())};
    finish_later(rename, saved(rename), Transaction(transactions_));
  }
  // The earlier daemon has let go of their locks, so a handover is not complete until this one has them.
  const auto all_attempted = [this] {
    const MutexLock lock(mutex_);
    return std::ranges::all_of(unfinished_, [](const auto& one) { return one->attempted.load(); });
  };
  for (Duration waited{}; any_unfinished_ && !all_attempted() && waited < kMaxStartDelay; waited += kStartPoll) {
    if (!interruptible_sleep(kStartPoll)) break;
  }
}

handover::Slot Moves::saved(const Rename& rename) {
  const Metadata& moved = rename.moved;
  handover::Slot slot(store_);
  handover::SavedRename record;
  record.set_from(rename.from.str());
  record.set_to(rename.to.str());
  record.set_replaces(rename.replaced.has_value());
  record.set_directory(moved.kind == FileKind::kDirectory);
  record.set_inode(moved.inode);
  record.set_hard_link_id(moved.hard_link_id);
  record.set_file_id(moved.identity.id);
  record.set_upload(moved.identity.upload);
  record.set_first_needle(moved.identity.first_needle);
  record.set_naming(moved.namings.empty() ? 0 : moved.namings.back());
  handover::save(slot, ++last_number_, record);
  return slot;
}

void Moves::note_new_name(Metadata& file, const FilerPath& path) {
  if (file.hard_link_id.empty()) return;
  if (file.namings.size() == Metadata::kMaxNamings) file.namings.erase(file.namings.begin());
  file.namings.push_back(random_u64() << 32 | naming_hash(path));
}

Status Moves::lock(Transaction& transaction, const FilerPath& from, const FilerPath& to, const Metadata& moved,
                   const Transaction::EntryCheck& check) {
  SW_TRY(transaction.lock_parents(from, to));
  if (moved.kind != FileKind::kDirectory) return transaction.lock_links(moved);
  std::vector destinations{to};
  if (const auto detour = detour_for(transaction, from, to)) destinations.push_back(*detour);
  return transaction.lock_tree(from, destinations, check);
}

Status Moves::move(Transaction& transaction, const Rename& rename) {
  const InterruptScope shield({});
  const auto detour = detour_for(transaction, rename.from, rename.to);
  if (!detour) return move_directly(transaction, rename);

  Status status = move_directly(transaction, {rename.from, *detour, rename.moved});
  if (!status && !status.failed_with(Errc::kUnavailable)) return status;
  Rename onward = rename;
  onward.from = *detour;
  if (status) status = move_directly(transaction, onward);
  if (!status &&
      (status.failed_with(Errc::kUnavailable) || !move_directly(transaction, {*detour, rename.from, rename.moved}))) {
    log::error("{} may have been left at {} on its way to {}", rename.from, *detour, rename.to);
  }
  return status;
}

Status Moves::move_directly(Transaction& transaction, Rename rename) {
  rename.began_at = Timestamp::of(clock_.wall_time());
  handover::Slot slot = saved(rename);
  Status first = rename.half_done ? finish(transaction, rename, false) : transaction.rename(rename.from, rename.to);
  if (first) return first;
  // Any other failure may also have come after the first half.
  const bool unknown = first.failed_with(Errc::kUnavailable) || first.failed_with(Errc::kConflict);
  bool unanswered = first.failed_with(Errc::kUnavailable);
  Status status = retry_unavailable(clock_, retry_time_, [&] {
    Status finished = finish(transaction, rename, !unknown);
    unanswered |= finished.failed_with(Errc::kUnavailable);
    return finished;
  });
  if (status.failed_with(Errc::kNotFound) && !unknown) return first;
  // Another host may have taken it from either name.
  if (status.failed_with(Errc::kNotFound) && unanswered && !is_private(rename.to)) return outcome_unknown();
  if (status.failed_with(Errc::kUnavailable)) finish_later(rename, std::move(slot), transaction.share_directories());
  return status;
}

void Moves::finish_later(const Rename& rename, handover::Slot slot, Transaction transaction) {
  const auto unfinished = std::make_shared<Unfinished>(rename, std::move(slot), std::move(transaction));
  {
    const MutexLock lock(mutex_);
    unfinished_.push_back(unfinished);
    any_unfinished_ = true;
  }
  finishers_.submit([this, unfinished] {
    const Status finished = retry_unavailable(clock_, std::chrono::years(1), [&] { return resume(*unfinished); });
    if (!finished) report_unfinished(unfinished->rename, finished.error());
  });
}

Result<bool> Moves::finish_pending(const FilerPath& path) {
  if (!any_unfinished_) return false;
  const auto related = [&](const FilerPath& other) { return path.within(other) || other.within(path); };
  const auto next = [&] {
    const MutexLock lock(mutex_);
    const auto at = std::ranges::find_if(
        unfinished_, [&](const auto& one) { return related(one->rename.from) || related(one->rename.to); });
    return at == unfinished_.end() ? nullptr : *at;
  };
  if (!next()) return false;
  return retry_unavailable(clock_, retry_time_, [&]() -> Result<bool> {
    while (const auto unfinished = next()) SW_TRY(resume(*unfinished));
    return true;
  });
}

// One attempt. It succeeds if there is to be no other.
Status Moves::resume(Unfinished& unfinished) {
  SW_ASSIGN(const auto attempting, lock_interruptibly(unfinished.attempting));
  if (!unfinished.transaction) return {};
  Status finished = finish(*unfinished.transaction, unfinished.rename, true);
  unfinished.attempted = true;
  if (finished.failed_with(Errc::kUnavailable) || finished.failed_with(Errc::kInterrupted)) return finished;
  // Another attempt would fail in the same way, and hold up every change under either name.
  if (!finished && !finished.failed_with(Errc::kNotFound)) report_unfinished(unfinished.rename, finished.error());
  unfinished.slot = {};
  unfinished.transaction.reset();
  const MutexLock lock(mutex_);
  std::erase_if(unfinished_, [&](const auto& one) { return one.get() == &unfinished; });
  any_unfinished_ = !unfinished_.empty();
  return {};
}

// kNotFound if the rename has not happened, and is not to be made now.
Status Moves::finish(Transaction& transaction, const Rename& rename, bool only_if_begun) {
  const auto is_moved = [&](const std::optional<Entry>& entry) {
    return entry && is_same_object(rename.moved, entry->metadata);
  };
  return transaction.run([&]() -> Status {
    SW_TRY(lock(transaction, rename.from, rename.to, rename.moved));
    SW_TRY(transaction.check());
    SW_ASSIGN(const auto source, find_entry(filer_, rename.from));
    SW_ASSIGN(const auto target, find_entry(filer_, rename.to));
    const bool arrived = is_moved(target) || (is_moved(source) && target && are_duplicates(*source, *target));
    if (!is_moved(source)) return arrived ? Status() : fail(Errc::kNotFound, "{} was not renamed", rename.from);
    SW_TRY(transaction.lock_links(source->metadata));
    if (arrived) {
      const Duplicate duplicate = classify_duplicate(rename, source->metadata, target->metadata);
      if (duplicate == Duplicate::kEither) {
        // A count that is too high leaves orphans, where one that is too low would free a file that has a name.
        SW_TRY(count_new_link(transaction, rename.to, *target, rename.began_at));
        log::error("the rename of {} to {} has left both names as links; remove the one that you don't want",
                   rename.from, rename.to);
      }
      if (duplicate != Duplicate::kHalfRename) return outcome_unknown();
      return is_directory(*source)
                 ? merge_directory(transaction, rename.from, rename.to, rename.began_at)
                 : drop_duplicate(transaction, rename.from, *source, rename.to, *target, rename.began_at);
    }
    // A newer filer begins by removing what has the new name.
    const bool begun = rename.replaced && !target;
    if (only_if_begun && !begun) return fail(Errc::kNotFound, "{} was not renamed", rename.from);
    const bool never_made = rename.replaced && target && is_same_object(*rename.replaced, target->metadata);
    const bool may_be_back = !only_if_begun && !never_made && !is_private(rename.from) && !is_private(rename.to);
    if (may_be_back && source->metadata.changed != rename.moved.changed) return outcome_unknown();
    SW_TRY(check_target(rename, target));
    return transaction.rename(rename.from, rename.to);
  });
}

// Other clients have had time to act since the caller's checks, and the filer would make a missing parent, merge two
// directories, and free the needles of whatever file it replaces.
Status Moves::check_target(const Rename& rename, const std::optional<Entry>& target) {
  const Error changed = fail(Errc::kStale, "another client has changed {} during the rename", rename.to);
  if (!target) {
    if (rename.to.parent().is_root()) return {};
    SW_ASSIGN(const auto parent, find_entry(filer_, rename.to.parent()));
    return parent && is_directory(*parent) ? Status() : changed;
  }
  const Metadata& found = target->metadata;
  const auto& expected = rename.replaced;
  if (!expected || !is_same_object(*expected, found) || found.created != expected->created) return changed;
  if (found.links != expected->links) return changed;
  return is_directory(*target) ? check_empty(filer_, rename.to) : Status();
}

// What another client has meanwhile put under the new name is never replaced: its namesake stays where it is.
Status Moves::merge_directory(Transaction& transaction, const FilerPath& from, const FilerPath& to,
                              Timestamp began_at) {
  SW_TRY(for_each_entry(filer_, from, {}, [&](const Entry& source) -> Status {
    const FilerPath origin = from.child(source.name);
    const FilerPath destination = to.child(source.name);
    SW_ASSIGN(const auto target, find_entry(filer_, destination));
    if (!target) return transaction.rename(origin, destination);
    if (is_directory(source) && is_directory(*target)) {
      const Status merged = merge_directory(transaction, origin, destination, began_at);
      return merged.failed_with(Errc::kNotEmpty) ? Status() : merged;
    }
    if (are_duplicates(source, *target))
      return drop_duplicate(transaction, origin, source, destination, *target, began_at);
    log::warning("not moving {}, since another client has made {} during the rename; remove or rename one of them",
                 origin, destination);
    return {};
  }));
  return transaction.remove(from);
}

}  // namespace sw
