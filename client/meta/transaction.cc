#include "client/meta/transaction.h"

#include <fmt/format.h>

#include <vector>

#include "common/base/retry.h"

namespace sw {
namespace {

using Scope = ClusterLocks::Scope;

// Leases grow with their number, so that renewing those of a large tree keeps up.
constexpr std::size_t kLocksPerExtraSecond = 200;

// Every mount must spell these alike.
std::string lock_named(std::string_view kind, const auto& what) {
  return fmt::format("sw-rdma.v1:{}:{}", kind, what);
}

std::string directory_lock(const FilerPath& directory) {
  return lock_named("directory", directory);
}

}  // namespace

Result<Entry> TransactionManager::confirm_missing(const FilerPath& path, const Error& miss) {
  if (!enabled_) return miss;
  // Reads must go on while the filer can't lock.
  const auto guard = locks_.lock({.name = lock_named("name", path)});
  if (guard.failed_with(Errc::kInterrupted)) return guard.error();
  return filer_.lookup(path);
}

Status Transaction::lock_directory(const FilerPath& directory) {
  return lock(directory_lock(directory), Scope::kMount);
}

Status Transaction::lock_parents(const FilerPath& first, const FilerPath& second) {
  SW_TRY(lock_directory(std::min(first.parent(), second.parent())));
  return lock_directory(std::max(first.parent(), second.parent()));
}

// A directory is locked before it is listed, so none can appear behind the walk.
Status Transaction::lock_tree(const FilerPath& from, std::span<const FilerPath> destinations, const EntryCheck& check) {
  if (!manager_.enabled_ && !check) return {};
  std::uint64_t walked_in = generation_;
  for (std::vector pending{from}; !pending.empty();) {
    const FilerPath directory = std::move(pending.back());
    pending.pop_back();
    SW_TRY(lock_directory(directory));
    for (const FilerPath& destination : destinations) SW_TRY(lock_directory(directory.moved(from, destination)));
    SW_TRY(for_each_entry(manager_.filer_, directory, {}, [&](const Entry& entry) -> Status {
      if (entry.metadata.kind == FileKind::kDirectory) pending.push_back(directory.child(entry.name));
      const Status checked = check ? check(entry) : Status();
      return checked ? lock_link_record(entry.metadata) : checked;
    }));
    // Only at the end, so that one walk finds all the locks that the next will need.
    if (pending.empty() && std::exchange(walked_in, generation_) != generation_) pending.push_back(from);
  }
  return {};
}

Status Transaction::lock_links(const Metadata& file) {
  const std::size_t before = locks_.size();
  Status locked = lock_link_record(file);
  if (locks_.size() != before) ++generation_;
  return locked;
}

Status Transaction::lock_link_record(const Metadata& file) {
  if (file.hard_link_id.empty()) return {};
  if (file.inode != 0) SW_TRY(lock(lock_named("inode", file.inode), Scope::kThread));  // all that v1 daemons take
  const std::string id = fmt::format("{:02x}", fmt::join(as_bytes(file.hard_link_id), ""));
  return lock(lock_named("link", id), Scope::kThread);
}

Status Transaction::lock_name(const FilerPath& path) {
  return lock(lock_named("name", path), Scope::kThread);
}

Status Transaction::lock_table(std::uint64_t inode) {
  return lock(lock_named("locks", inode), Scope::kThread);
}

Status Transaction::exclude_v1_updates(std::uint64_t inode) {
  return manager_.filer_.capabilities().compares_entries ? Status() : lock(lock_named("inode", inode), Scope::kThread);
}

Status Transaction::exclude_v1_creates(const FilerPath& path) {
  return manager_.filer_.capabilities().compares_entries ? Status() : lock_name(path);
}

Instant Transaction::locked_since(const FilerPath& directory) const {
  if (!manager_.enabled_) return Instant::min();
  const auto found = locks_.find(directory_lock(directory));
  if (found == locks_.end()) return Instant::max();
  const auto& guard = found->second.guard;
  return guard ? guard->held_since() : Instant::max();
}

Transaction Transaction::share_directories() const {
  Transaction shared(manager_, retry_time_);
  for (const auto& [name, lock] : locks_) {
    if (lock.scope == Scope::kMount && lock.guard) shared.locks_.emplace(name, Lock{lock.scope, lock.guard->share()});
  }
  return shared;
}

Status Transaction::lock(std::string name, Scope scope) {
  if (!manager_.enabled_) return {};
  if (locks_.empty()) SW_TRY(manager_.stores_.check(retry_time_));
  const auto [at, added] = locks_.try_emplace(std::move(name), Lock{scope});
  if (!complete_) return relock();
  if (!added) return {};
  Status acquired = acquire(at->first, at->second, std::next(at) == locks_.end());
  if (acquired.failed_with(Errc::kWouldBlock)) return relock();
  complete_ = acquired.ok();
  return acquired;
}

Status Transaction::acquire(const std::string& name, Lock& lock, bool wait) {
  const auto lease = ClusterLocks::kLease + std::chrono::seconds(locks_.size() / kLocksPerExtraSecond);
  SW_ASSIGN(auto guard, manager_.locks_.lock({name, lock.scope, wait, lease, retry_time_}));
  lock.guard.emplace(std::move(guard));
  return {};
}

Status Transaction::relock() {
  ++generation_;
  complete_ = false;
  for (auto& [name, lock] : locks_) lock.guard.reset();
  // The outage that cost us a lock may have moved us to another store.
  SW_TRY(manager_.stores_.check(retry_time_));
  for (auto& [name, lock] : locks_) SW_TRY(acquire(name, lock, true));
  complete_ = true;
  return {};
}

Status Transaction::check() {
  const auto check_each = [this]() -> Status {
    for (const auto& [name, lock] : locks_) SW_TRY(lock.guard ? lock.guard->check() : Error{Errc::kStale});
    return {};
  };
  const Status held = retry_unavailable(manager_.clock_, retry_time_, check_each);
  SW_TRY(held.failed_with(Errc::kStale) ? relock() : held);
  if (read_in_ != generation_) return fail(Errc::kConflict, "another mount may have made changes meanwhile");
  return {};
}

Status Transaction::check_parent(const FilerPath& path) {
  const std::size_t before = locks_.size();
  const Status locked = lock_directory(path.parent());
  if (locks_.size() != before) ++generation_;
  SW_TRY(locked);
  return check();
}

Result<Entry> Transaction::create(const FilerPath& path, const Entry& entry) {
  SW_TRY(check_parent(path));
  return manager_.filer_.create(path, entry);
}

Result<Entry> Transaction::update(const FilerPath& path, const Entry& entry) {
  SW_TRY(check_parent(path));
  return manager_.filer_.update(path, entry);
}

Status Transaction::remove(const FilerPath& path) {
  SW_TRY(check_parent(path));
  return manager_.filer_.remove(path);
}

Status Transaction::remove_recursively(const FilerPath& path) {
  SW_TRY(check_parent(path));
  return manager_.filer_.remove_recursively(path);
}

Status Transaction::remove_keeping_data(const FilerPath& path) {
  SW_TRY(check_parent(path));
  return manager_.filer_.remove_keeping_data(path);
}

Status Transaction::rename(const FilerPath& from, const FilerPath& to) {
  SW_TRY(check_parent(to));
  SW_TRY(check_parent(from));
  return manager_.filer_.rename(from, to);
}

Result<bool> Transaction::remove_unread(const FilerPath& path, const Metadata& cached) {
  // An mtime alone would not show that another mount has linked the file, or moved an older one here.
  if (manager_.enabled_ && !manager_.filer_.capabilities().compares_on_delete) return false;
  SW_TRY(check_parent(path));
  return manager_.filer_.remove_if_unchanged(path, cached);
}

}  // namespace sw
