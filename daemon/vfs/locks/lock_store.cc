#include "daemon/vfs/locks/lock_store.h"

#include <map>

#include "common/base/parse.h"
#include "common/base/retry.h"

namespace sw {
namespace {

constexpr std::string_view kVersion = "v1";

std::string key_of(std::uint64_t inode) {
  return fmt::format("sw-rdma.locks:{}", inode);
}

std::string_view word_for(LockFamily family) {
  return family == LockFamily::kFlock ? "flock" : "fcntl";
}
std::string_view word_for(LockMode mode) {
  return mode == LockMode::kShared ? "shared" : "exclusive";
}

}  // namespace

LockStore::LockStore(Filer& filer, TransactionManager& transactions, Leases& leases, Duration retry_time,
                     const Clock& clock)
    : filer_(filer), transactions_(transactions), leases_(leases), retry_time_(retry_time), clock_(clock) {}

Result<std::vector<FileLock>> LockStore::others(std::uint64_t inode, std::optional<LeaseId> own) {
  SW_ASSIGN(const auto rows, read(inode, own));
  std::map<LeaseId, bool> run_out;
  std::vector<FileLock> locks;
  for (const Row& row : rows) {
    if (!run_out.contains(row.lease)) {
      SW_ASSIGN(run_out[row.lease], leases_.has_run_out(row.lease));
    }
    if (!run_out[row.lease]) locks.push_back(row.lock);
  }
  return locks;
}

Status LockStore::put(const Share& share, const std::optional<FileLock>& gained) {
  return retry_unavailable(clock_, retry_time_, [&] {
    Transaction transaction(transactions_);
    return transaction.run([&] { return try_put(transaction, share, gained); });
  });
}

Status LockStore::try_put(Transaction& transaction, const Share& share, const std::optional<FileLock>& gained) {
  SW_TRY(transaction.lock_table(share.inode));
  SW_ASSIGN(auto rows, read(share.inode, share.lease));
  while (gained) {
    const auto obstacle = std::ranges::find_if(rows, [&](const Row& row) { return row.lock.excludes(*gained); });
    if (obstacle == rows.end()) break;
    const LeaseId holder = obstacle->lease;
    SW_ASSIGN(const bool run_out, leases_.has_run_out(holder));
    if (!run_out) return Error{Errc::kWouldBlock, "another mount holds the lock"};
    std::erase_if(rows, [&](const Row& row) { return row.lease == holder; });
  }
  for (const FileLock& lock : share.locks) rows.push_back({share.lease, lock});

  // The store would take a write from somebody who has lost the table's lock.
  SW_TRY(transaction.check());
  SW_TRY(write(share.inode, rows));
  return transaction.check();
}

std::optional<LockStore::Row> LockStore::parse_row(std::string_view line) {
  const auto words = split_list(line, ' ');
  if (words.size() != 5) return std::nullopt;
  const auto lease = parse_digits(words[0]);
  const LockFamily family = words[1] == word_for(LockFamily::kFlock) ? LockFamily::kFlock : LockFamily::kFcntl;
  const LockMode mode = words[2] == word_for(LockMode::kShared) ? LockMode::kShared : LockMode::kExclusive;
  const auto begin = parse_digits(words[3]);
  const auto end = parse_digits(words[4]);
  if (!lease || words[1] != word_for(family) || words[2] != word_for(mode)) return std::nullopt;
  if (!begin || !end || *begin >= *end || *end > kWholeFile.end()) return std::nullopt;
  return Row{LeaseId{*lease}, {family, mode, ByteRange::between(*begin, *end)}};
}

Result<std::vector<LockStore::Row>> LockStore::read(std::uint64_t inode, std::optional<LeaseId> except) {
  SW_ASSIGN(const std::string value, filer_.read_value(key_of(inode)));
  const auto lines = split_list(value, '\n');
  std::vector<Row> rows;
  if (lines.empty()) return rows;
  const auto unknown = [&] {
    return fail(Errc::kIo, "the lock table {} is not in format {}; run the same version on all hosts", key_of(inode),
                kVersion);
  };
  if (lines.front() != kVersion) return unknown();
  for (const std::string& line : std::span(lines).subspan(1)) {
    const auto row = parse_row(line);
    if (!row) return unknown();
    if (row->lease != except) rows.push_back(*row);
  }
  return rows;
}

Status LockStore::write(std::uint64_t inode, const std::vector<Row>& rows) {
  std::string value = rows.empty() ? "" : fmt::format("{}\n", kVersion);
  for (const auto& [lease, lock] : rows) {
    value += fmt::format("{} {} {} {} {}\n", raw(lease), word_for(lock.family), word_for(lock.mode), lock.range.offset,
                         lock.range.end());
  }
  return filer_.write_value(key_of(inode), value);
}

}  // namespace sw
