#include "daemon/vfs/locks/locks.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "daemon/vfs/rename_wait.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

// The kernel tells us that a handle has gone only after close has returned, so the next request can overtake the news.
constexpr Duration kCloseNews = 100ms;

Error lost_error() {
  return {Errc::kNoLocks, "locks on this file were lost when their lease ran out"};
}

bool any_exclusive(const std::vector<FileLock>& locks) {
  return std::ranges::count(locks, LockMode::kExclusive, &FileLock::mode) > 0;
}

handover::SavedLocks::Lock to_saved(const FileLock& lock, bool lost) {
  handover::SavedLocks::Lock saved;
  saved.set_flock(lock.family == LockFamily::kFlock);
  saved.set_exclusive(lock.mode == LockMode::kExclusive);
  saved.set_lost(lost);
  saved.set_offset(lock.range.offset);
  saved.set_length(lock.range.length);
  saved.set_owner(raw(lock.owner));
  saved.set_handle(raw(lock.handle));
  saved.set_process(static_cast<std::uint32_t>(lock.process));
  return saved;
}

FileLock from_saved(const handover::SavedLocks::Lock& lock) {
  return {.family = lock.flock() ? LockFamily::kFlock : LockFamily::kFcntl,
          .mode = lock.exclusive() ? LockMode::kExclusive : LockMode::kShared,
          .range = {lock.offset(), lock.length()},
          .owner = LockOwner{lock.owner()},
          .handle = HandleId{lock.handle()},
          .process = static_cast<pid_t>(lock.process())};
}

}  // namespace

struct Locks::File {
  File(std::uint64_t number, Locks& locks) : inode(number), fences(locks.lock_fences_), slot(locks.state_) {}

  // After each change.
  void save() SW_REQUIRES(&Locks::mutex_) {
    if (any_exclusive(lost)) {
      fences.set(inode, {});
    } else if (any_exclusive(table.locks())) {
      fences.set(inode, lease);
    } else {
      fences.clear(inode);
    }
    if (!slot.has_store() || (!lease && lost.empty())) return slot.clear();
    handover::SavedLocks saved;
    saved.set_lease(lease ? raw(lease->id()) : 0);
    for (const FileLock& lock : table.locks()) *saved.add_locks() = to_saved(lock, false);
    for (const FileLock& lock : lost) *saved.add_locks() = to_saved(lock, true);
    handover::save(slot, inode, saved);
  }

  bool lost_by(const FileLock& asker) const {
    return std::ranges::any_of(lost, [&](const FileLock& lock) { return lock.same_owner(asker); });
  }

  const std::uint64_t inode;
  LockFences& fences;
  std::timed_mutex turn;  // held across calls to the filer, and taken before node.write_mutex()

  // Changed only with both `turn` and the mutex of Locks.
  RangeTable table;
  std::vector<FileLock> lost;
  std::shared_ptr<Leases::Lease> lease;  // set while the filer may have a share of ours

  std::atomic<bool> overdue = false;  // the filer's share may hold more than the table

  std::size_t users SW_GUARDED_BY(&Locks::mutex_) = 0;
  Instant holder_closed_at SW_GUARDED_BY(&Locks::mutex_);
  handover::Slot slot SW_GUARDED_BY(&Locks::mutex_);
};

// Sole use of a file's record, which exists only while it is in use or has something to remember.
class Locks::FileGuard {
 public:
  FileGuard(Locks& locks, std::uint64_t inode) : locks_(locks) {
    const MutexLock lock(locks_.mutex_);
    auto& record = locks_.files_[inode];
    if (!record) record = std::make_shared<File>(inode, locks_);
    file_ = record;
    ++file_->users;
  }
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;

  ~FileGuard() {
    const MutexLock lock(locks_.mutex_);
    if (held_ && file_->table.locks().empty() && !file_->overdue) file_->lease.reset();
    if (held_) file_->save();
    if (--file_->users == 0 && !file_->lease && file_->lost.empty()) locks_.files_.erase(file_->inode);
  }

  Result<File*> take() {
    SW_ASSIGN(held_, lock_interruptibly(file_->turn));
    if (file_->lease && !locks_.leases_.valid(*file_->lease)) forfeit();
    return file_.get();
  }

 private:
  void forfeit() {
    const MutexLock lock(locks_.mutex_);
    const std::vector<FileLock>& held = file_->table.locks();
    if (!held.empty()) log::error("locks on inode {} were lost: their lease ran out", file_->inode);
    file_->lost.insert(file_->lost.end(), held.begin(), held.end());
    file_->table = {};
    file_->lease.reset();
    file_->overdue = false;
  }

  Locks& locks_;
  std::shared_ptr<File> file_;
  std::unique_lock<std::timed_mutex> held_;
};

Locks::Locks(Tree& tree, Filer& filer, TransactionManager& transactions, Committer& committer, KernelCache& kernel,
             const VfsOptions& options, const Clock& clock, ContentEditor::Tools data, LockFences& lock_fences,
             const handover::RestoredState& restored_state)
    : tree_(tree),
      filer_(filer),
      transactions_(transactions),
      committer_(committer),
      kernel_(kernel),
      options_(options),
      clock_(clock),
      data_(data),
      lock_fences_(lock_fences),
      state_(restored_state.store),
      leases_(filer_, options_.lock_lease, options_.retry_time, clock_, state_),
      store_(filer_, transactions_, leases_, options_.retry_time, clock_),
      waiters_({[this](NodeId id, const FileLock& wanted) -> Status {
                  SW_ASSIGN(const auto node, tree_.nodes().node(id));
                  return set(*node, wanted);
                },
                [this](NodeId id) { return held_elsewhere(id); }},
               clock_),
      publisher_("lock-publish", 1s, [this] {
        keep_store();
        publish_overdue();
      }) {
  restore(restored_state.saved);
}

void Locks::restore(const handover::SavedState& saved) {
  std::map<std::uint64_t, std::shared_ptr<Leases::Lease>> leases;
  for (const auto& [inode, locks] : saved.locks) {
    const auto file = std::make_shared<File>(inode, *this);
    if (const auto lease = saved.leases.find(locks.lease()); lease != saved.leases.end()) {
      const Instant until{std::chrono::nanoseconds(lease->second.valid_until())};
      auto& adopted = leases[locks.lease()];
      if (!adopted) adopted = leases_.adopt(LeaseId{locks.lease()}, until);
      file->lease = adopted;
      file->overdue = true;  // a change may have been under way
    }
    for (const handover::SavedLocks::Lock& lock : locks.locks()) {
      if (!saved.files.contains(lock.handle())) continue;
      if (lock.lost() || !file->lease) {
        file->lost.push_back(from_saved(lock));
      } else {
        file->table.set(from_saved(lock));
      }
    }
    const MutexLock lock(mutex_);
    file->save();
    files_.emplace(inode, file);
  }
}

Status Locks::try_set(NodeId id, const FileLock& wanted) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  const Instant asked_at = clock_.now();
  const auto holder_may_be_gone = [&] {
    const auto file = find(node->inode());
    const MutexLock lock(mutex_);
    return file && clock_.now() < std::min(file->holder_closed_at, asked_at) + kCloseNews;
  };
  while (true) {
    const bool last_attempt = !holder_may_be_gone();
    Status status = set(*node, wanted);
    if (!status.failed_with(Errc::kWouldBlock) || last_attempt) return status;
    SW_TRY(interruptible_sleep(kCloseNews / 20));
  }
}

void Locks::set_when_free(NodeId id, const FileLock& wanted, const std::stop_token& cancel, LockWaiters::Done done) {
  waiters_.add(id, wanted, cancel, std::move(done));
}

Result<std::optional<FileLock>> Locks::obstacle_to(NodeId id, const FileLock& wanted) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  FileGuard turn(*this, node->inode());
  SW_ASSIGN(const File* file, turn.take());
  if (file->lost_by(wanted)) return lost_error();
  if (const auto here = file->table.obstacle_to(wanted)) return here;
  SW_ASSIGN(const auto elsewhere, held_elsewhere(id));
  const auto found = std::ranges::find_if(elsewhere, [&](const FileLock& held) { return held.excludes(wanted); });
  return found == elsewhere.end() ? std::nullopt : std::optional(*found);
}

bool Locks::has_any(NodeId id, const FileLock& lock) {
  const auto node = tree_.nodes().node(id);
  const auto file = node ? find((*node)->inode()) : nullptr;
  const auto is_owners = [&](const FileLock& held) { return held.same_owner(lock); };
  const MutexLock guard(mutex_);
  return file && (file->lost_by(lock) || std::ranges::any_of(file->table.locks(), is_owners));
}

void Locks::descriptor_closed(NodeId id, HandleId handle, LockOwner process) {
  const auto node = tree_.nodes().node(id);
  if (!node) return;
  drop(**node, [&](const FileLock& lock) { return lock.same_owner({.family = LockFamily::kFcntl, .owner = process}); });
  if (const auto file = find((*node)->inode())) {
    const MutexLock lock(mutex_);
    if (std::ranges::count(file->table.locks(), handle, &FileLock::handle) > 0) {
      file->holder_closed_at = clock_.now();
    }
  }
}

void Locks::handle_closed(NodeId id, HandleId handle) {
  if (const auto node = tree_.nodes().node(id)) {
    drop(**node, [&](const FileLock& lock) { return lock.handle == handle; });
  }
}

Status Locks::set(Node& node, const FileLock& wanted) {
  // Locks go by the inode number, and one that is only made up would give way to the filer's at another client's next
  // change. A file that can't be changed from here is locked all the same.
  if (node.metadata()->inode == 0 && !options_.read_only && filer_.capabilities().assigns_inodes) {
    static_cast<void>(committer_.store_identity(node));
  }
  FileGuard turn(*this, node.inode());
  SW_ASSIGN(File* const file, turn.take());
  if (file->lost_by(wanted)) return lost_error();
  Status status = set(node, *file, wanted);
  // As on a local disk; otherwise two holders of a shared flock could not both wait to upgrade.
  if (wanted.family == LockFamily::kFlock && status.failed_with(Errc::kWouldBlock)) {
    SW_TRY(set(node, *file, {.family = wanted.family, .mode = LockMode::kNone, .owner = wanted.owner}));
  }
  return status;
}

Status Locks::set(Node& node, File& file, const FileLock& wanted) {
  if (file.table.obstacle_to(wanted)) return Error{Errc::kWouldBlock, "another process holds the lock"};
  RangeTable after = file.table;
  after.set(wanted);
  if (after.locks().size() > kMaxRanges) return Error{Errc::kNoLocks, "too many locks on one file"};
  const bool weakens = file.table.weakens(wanted);

  Status committed;
  if (weakens) {
    // Dropping pages is the only way to have the kernel write out those that were changed through a mapping.
    FileLock shared = wanted;
    shared.mode = LockMode::kShared;
    if (file.table.weakens(shared)) SW_TRY(kernel_.invalidate_pages_now(node.id()));
    committed = committer_.flush(node.id());
    if (committed.failed_with(Errc::kInterrupted)) return committed;
  }
  if (file.table.strengthens(wanted)) {
    // Nothing is given up before the gain is certain.
    std::vector<FileLock> share = weakens ? file.table.locks() : after.locks();
    if (weakens) share.push_back(wanted);
    SW_TRY(gain(node, file, wanted, share));
  }
  if (file.lease && !leases_.valid(*file.lease)) return lost_error();
  {
    const MutexLock lock(mutex_);
    file.table = std::move(after);
    file.save();  // before others can have what is given up
  }
  if (weakens) {
    publish(file);
    waiters_.wake(node.id());
  }
  return committed;
}

Status Locks::gain(Node& node, File& file, const FileLock& wanted, std::span<const FileLock> share) {
  if (!file.lease) {
    SW_ASSIGN(auto lease, leases_.hold());
    const MutexLock lock(mutex_);
    file.lease = std::move(lease);
    file.save();
  }
  Status status = store_.put({file.inode, file.lease->id(), share}, wanted);
  if (status.failed_with(Errc::kWouldBlock)) return status;
  if (status) status = revalidate(node);
  file.overdue = !status;
  return status;
}

void Locks::drop(Node& node, const std::function<bool(const FileLock&)>& matches) {
  const auto known = find(node.inode());
  if (!known) return;
  if (const MutexLock lock(mutex_);
      std::ranges::none_of(known->table.locks(), matches) && std::ranges::none_of(known->lost, matches)) {
    return;
  }
  // Nobody will ask again.
  const InterruptScope shield({});
  FileGuard turn(*this, node.inode());
  File& file = **turn.take();
  const bool held = std::ranges::any_of(file.table.locks(), matches);
  // What was written under a lock that is lost must meet the fence before that goes. A failure stays with the node.
  if (held || any_exclusive(file.lost)) static_cast<void>(committer_.flush(node.id()));
  {
    const MutexLock lock(mutex_);
    std::erase_if(file.lost, matches);
    file.table.remove_if(matches);
    file.save();
  }
  if (held) publish(file);
  waiters_.wake(node.id());
}

// Makes sure that what is read from now on is no older than the lock.
Status Locks::revalidate(Node& node) {
  SW_TRY(find_file(node));
  const auto view = node.view({}, data_.fetcher, data_.cache, clock_.now());
  tree_.await_kernel_invalidation(node);
  if (view && view->kernel_pages_current) return {};
  SW_TRY(kernel_.invalidate_pages_now(node.id()));
  if (view) node.kernel_dropped_pages(view->epoch);
  return {};
}

// A file that has been removed can still be locked. One that has been renamed is waited for.
Status Locks::find_file(Node& node) {
  for (RenameWait wait(tree_.freshness(), clock_);;) {
    Status found = [&]() -> Status {
      // The node ignores the filer's word during a commit.
      SW_ASSIGN(const auto write_lock, lock_interruptibly(node.write_mutex()));
      SW_TRY(tree_.refresh(node));
      return {};
    }();
    if (!found.failed_with(Errc::kStale)) return found;
    Status waited = node.is_gone() ? found : wait.after(found.error());
    if (waited.failed_with(Errc::kInterrupted)) return waited;
    if (!waited) break;
  }
  // The user of a lock file goes on to check, by its name or its count of links, that the last holder has not removed
  // it.
  kernel_.await_name_invalidations();
  if (node.is_gone() && !node.removed()) {
    node.lost_name(Timestamp::of(clock_.wall_time()));
    kernel_.invalidate_attributes(node.id());
  }
  return {};
}

// Only for a table that holds no more than the filer's share does.
void Locks::publish(File& file) {
  const Status stored = store_.put({file.inode, file.lease->id(), file.table.locks()});
  if (!stored && !file.overdue) {
    log::warning("other mounts will see an unlock of inode {} late: {}", file.inode, stored.error().message);
  }
  file.overdue = !stored;
}

// The tables are in one store, so a mount of another would not see our locks.
void Locks::keep_store() {
  if (leases_.own() && transactions_.check_store().failed_with(Errc::kNoLocks)) leases_.give_up();
}

void Locks::publish_overdue() {
  std::vector<std::uint64_t> inodes;
  {
    const MutexLock lock(mutex_);
    for (const auto& [inode, file] : files_) {
      if (file->overdue) inodes.push_back(inode);
    }
  }
  for (const std::uint64_t inode : inodes) {
    FileGuard turn(*this, inode);
    if (const auto file = turn.take(); file && (*file)->overdue) publish(**file);
  }
}

Result<std::vector<FileLock>> Locks::held_elsewhere(NodeId id) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  return store_.others(node->inode(), leases_.own());
}

std::shared_ptr<Locks::File> Locks::find(std::uint64_t inode) {
  const MutexLock lock(mutex_);
  const auto found = files_.find(inode);
  return found == files_.end() ? nullptr : found->second;
}

}  // namespace sw
