// The one way in which a mount changes entries; docs/protocol.md describes it.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "client/meta/cluster_locks.h"
#include "client/meta/filer.h"
#include "client/meta/store_check.h"
#include "common/base/random.h"

namespace sw {

// What a mount's transactions share. If not `enabled`, they take no locks. Safe from any thread.
class TransactionManager {
 public:
  TransactionManager(Filer& filer, bool enabled, Duration retry_time, const Clock& clock)
      : filer_(filer),
        enabled_(enabled),
        retry_time_(retry_time),
        clock_(clock),
        stores_(filer, clock),
        locks_(filer, clock) {}

  // For a reader that has found a name missing which it expected. This waits for a rename that is replacing it, and
  // looks again. Not for a thread that has a transaction.
  Result<Entry> confirm_missing(const FilerPath& path, const Error& miss);

  // As StoreCheck::check, in one attempt. Every transaction does that too.
  Status check_store() { return stores_.check(Duration()); }

 private:
  friend class Transaction;

  Filer& filer_;
  const bool enabled_;
  const Duration retry_time_;
  const Clock& clock_;
  StoreCheck stores_;
  ClusterLocks locks_;
};

// Keeps other mounts from changing what it has locked, until it is destroyed: lock, read from the filer, then change.
// Nothing is rolled back. For one thread, which must have no other transaction, and must not wait for a PathLocks
// lock or a node's mutex once it has locked anything.
//
// Locks can be taken in any order. To avoid a deadlock it may let go of all for a moment, and a lease can lapse. It
// then takes them again, but what was read before is void, so the next change is refused with kConflict and run()
// starts over.
class Transaction {
 public:
  explicit Transaction(TransactionManager& manager) : Transaction(manager, manager.retry_time_) {}
  Transaction(TransactionManager& manager, Duration retry_time) : manager_(manager), retry_time_(retry_time) {}

  // Calls `body`, which returns a Result, again for as long as it fails because its reads were void. Calls can nest,
  // and an inner repeat leaves the outer body's reads void.
  template <typename Body>
  auto run(Body body) {
    for (const std::uint64_t outer = read_in_;;) {
      read_in_ = generation_;
      auto result = body();
      if (result.failed_with(Errc::kConflict) && read_in_ != generation_) continue;
      read_in_ = outer;
      return result;
    }
  }

  // The entries directly in a directory, and its being empty. Its own entry belongs to its parent.
  Status lock_directory(const FilerPath& directory);
  Status lock_parents(const FilerPath& first, const FilerPath& second);

  // All that a rename of the directory `from` reads or writes below it, and below each of the paths that it will have.
  // It fails as soon as `check`, if there is one, does for an entry.
  using EntryCheck = std::function<Status(const Entry&)>;
  Status lock_tree(const FilerPath& from, std::span<const FilerPath> destinations, const EntryCheck& check = {});

  // The record that a hard-linked file's names share, which is in no one directory. Only a read shows the need for it,
  // so taking it voids that read; call it before run() as well, with what is cached.
  Status lock_links(const Metadata& file);

  // For a rename that replaces what has this name. The name can be missing meanwhile; see confirm_missing().
  Status lock_name(const FilerPath& path);

  // One file's table of flock and fcntl locks.
  Status lock_table(std::uint64_t inode);

  // Daemons of the first release know only two locks: one to rewrite an entry, and one to make a name. These take them
  // where the filer would not itself keep such a daemon's change and ours apart.
  Status exclude_v1_updates(std::uint64_t inode);
  Status exclude_v1_creates(const FilerPath& path);

  // Since when no other mount can have changed this locked directory, or moved or removed it.
  Instant locked_since(const FilerPath& directory) const;

  // kConflict if what was read is void. Otherwise each lease has at least half of its length left.
  Status check();

  // As in Filer, after check(). A directory that is not yet locked gets locked, which voids the reads.
  Result<Entry> create(const FilerPath& path, const Entry& entry);
  Result<Entry> update(const FilerPath& path, const Entry& entry);
  Status remove(const FilerPath& path);
  Status remove_recursively(const FilerPath& path);
  Status remove_keeping_data(const FilerPath& path);
  Status rename(const FilerPath& from, const FilerPath& to);

  // Removes a plain file that has not been read, if the filer can make sure that it is still as `cached`. False if
  // nothing was removed.
  Result<bool> remove_unread(const FilerPath& path, const Metadata& cached);

  // A transaction for another thread that holds the same directories, so that no other mount can come in between.
  Transaction share_directories() const;

  // Random, and the same for as long as this lives.
  std::uint64_t id() { return id_ ? *id_ : id_.emplace(random_u64()); }

 private:
  struct Lock {
    ClusterLocks::Scope scope{};
    std::optional<ClusterLocks::Guard> guard;
  };

  Status lock(std::string name, ClusterLocks::Scope scope);
  Status lock_link_record(const Metadata& file);
  Status acquire(const std::string& name, Lock& lock, bool wait);
  Status relock();
  Status check_parent(const FilerPath& path);

  TransactionManager& manager_;
  const Duration retry_time_;
  std::map<std::string, Lock> locks_;  // waited for only in this order
  bool complete_ = true;               // each has its guard
  std::uint64_t generation_ = 0;       // rises whenever reads become void
  std::uint64_t read_in_ = 0;
  std::optional<std::uint64_t> id_;
};

}  // namespace sw
