#pragma once

#include <span>

#include "client/meta/transaction.h"
#include "daemon/vfs/locks/leases.h"
#include "daemon/vfs/locks/range_table.h"

namespace sw {

// Each file's locks from all mounts, in the filer's key-value store; docs/locks.md has the format. A mount only ever
// replaces its whole share of a table, so a write whose outcome is unknown can be repeated. Safe from any thread.
class LockStore {
 public:
  // What one mount holds of one file.
  struct Share {
    std::uint64_t inode = 0;
    LeaseId lease{};
    std::span<const FileLock> locks;
  };

  LockStore(Filer& filer, TransactionManager& transactions, Leases& leases, Duration retry_time, const Clock& clock);

  // The locks that still count, but for those under the lease `own`.
  Result<std::vector<FileLock>> others(std::uint64_t inode, std::optional<LeaseId> own);

  // kWouldBlock, with nothing stored, if another mount's lock excludes `gained`. After any other failure the table may
  // have the old share or the new.
  Status put(const Share& share, const std::optional<FileLock>& gained = std::nullopt);

  // One line of a table.
  struct Row {
    LeaseId lease{};
    FileLock lock;
  };

  static std::optional<Row> parse_row(std::string_view line);

 private:
  Result<std::vector<Row>> read(std::uint64_t inode, std::optional<LeaseId> except);
  Status write(std::uint64_t inode, const std::vector<Row>& rows);
  Status try_put(Transaction& transaction, const Share& share, const std::optional<FileLock>& gained);

  Filer& filer_;
  TransactionManager& transactions_;
  Leases& leases_;
  const Duration retry_time_;
  const Clock& clock_;
};

}  // namespace sw
