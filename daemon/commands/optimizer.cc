#include "daemon/commands/optimizer.h"

#include <set>

#include "client/chunks/block_sums.h"
#include "common/base/retry.h"

namespace sw {
namespace {

// This host's writers of a file wait for one batch.
constexpr std::uint64_t kBatchBytes = 64 * kMiB;
constexpr std::size_t kMaxFailuresListed = 100;

}  // namespace

Result<bool> Optimizer::would_help(Fetcher& fetcher, const Chunk& chunk, Fetcher::Retry retry) {
  if (!chunk.cipher_key.empty() || chunk.range.length > kMaxChunk) return false;
  if (chunk.compressed || !BlockSums::are_needed(chunk.range.length)) return chunk.compressed;
  SW_ASSIGN(const StoredNeedle stored, fetcher.describe(chunk, retry));
  return !BlockSums::parse(stored.block_sums, chunk.range.length);
}

Result<telemetry::Json> Optimizer::optimize(const FilerPath& path) {
  if (!dry_run_ && vfs_.options().read_only)
    return fail(Errc::kReadOnly, "the mount is read-only; use one that is not");
  std::uint64_t failures = 0;
  telemetry::Json failed = telemetry::Json::array();
  SW_TRY(walk_.run(path, [&](const FilerPath& file, const Entry& entry) -> Status {
    Status done = optimize_file(file, entry);
    // An outage would cost every further file the retry time.
    if (done || done.failed_with(Errc::kInterrupted) || done.failed_with(Errc::kUnavailable)) return done;
    if (failures++ < kMaxFailuresListed) failed.push_back({{"path", file.str()}, {"error", done.error().message}});
    return {};
  }));
  return telemetry::Json{
      {"path", path.str()}, {"dry_run", dry_run_}, {"files", walk_.files()}, {"changed_files", changed_files_},
      {"chunks", chunks_},  {"bytes", bytes_},     {"failures", failures},   {"failed", failed}};
}

Status Optimizer::optimize_file(const FilerPath& path, const Entry& entry) {
  // S3 builds an object from the needles of its upload's parts, without a look at whether they are still theirs.
  const FilerPath bucket = client_.filer().settings().bucket_of(path.parent());
  const bool is_part = !bucket.is_root() && path.within(bucket.child(kUploadsDirectory));
  if (is_part || entry.content.remote_only || entry.content.s3_encrypted) return {};
  SW_ASSIGN(const auto pieces, walk_.pieces_of(entry.content));
  const std::uint64_t chunks_before = chunks_;
  std::vector<Chunk> batch;
  std::uint64_t batch_bytes = 0;
  for (const auto& [chunk, visible] : pieces) {
    SW_TRY(walk_.report({{"bytes", bytes_}}));
    const auto helps = would_help(client_.fetcher(), chunk, Fetcher::Retry::kYes);
    if (helps.failed_with(Errc::kNotFound)) continue;  // the file has changed since it was listed
    SW_TRY(helps);
    if (*helps) batch.push_back(chunk);
    batch_bytes += *helps ? chunk.range.length : 0;
    if (batch_bytes < kBatchBytes) continue;
    SW_TRY(rewrite(path, entry, std::exchange(batch, {})));
    batch_bytes = 0;
  }
  if (!batch.empty()) SW_TRY(rewrite(path, entry, batch));
  changed_files_ += chunks_ > chunks_before ? 1 : 0;
  return {};
}

// New needles go where this mount and the filer's rules put them, which need not be as safe as where the old ones are.
Status Optimizer::check_copies(const FilerPath& path, const Entry& entry, std::span<const Chunk> batch) const {
  Filer& filer = client_.filer();
  SW_TRY(filer.check_writable(path));
  SW_ASSIGN(const auto assignments, retry_unavailable(client_.env().clock, vfs_.options().retry_time,
                                                      [&] { return filer.assign({path, entry.metadata.ttl}); }));
  SW_ASSIGN(const auto holders, filer.locate(assignments.front().id.volume));
  std::set<VolumeId> volumes;
  for (const Chunk& chunk : batch) volumes.insert(chunk.id.volume);
  for (const VolumeId volume : volumes) {
    SW_ASSIGN(const auto old_holders, filer.locate(volume));
    if (old_holders.size() <= holders.size()) continue;
    return fail(Errc::kNotPermitted, "it is on {} servers, and would be on {}; use a mount with more --replication",
                old_holders.size(), holders.size());
  }
  return {};
}

Status Optimizer::rewrite(const FilerPath& path, const Entry& entry, std::span<const Chunk> batch) {
  if (!dry_run_) SW_TRY(check_copies(path, entry, batch));
  const Status done = dry_run_ ? Status() : vfs_.rewrite_chunks(path, batch);
  if (done.failed_with(Errc::kNotFound) || done.failed_with(Errc::kStale)) return {};  // the file has gone
  SW_TRY(done);
  chunks_ += batch.size();
  for (const Chunk& chunk : batch) bytes_ += chunk.range.length;
  return {};
}

}  // namespace sw
