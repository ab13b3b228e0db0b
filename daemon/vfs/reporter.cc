#include "daemon/vfs/reporter.h"

namespace sw {
namespace {

constexpr std::size_t kMaxRemembered = 256;

}  // namespace

void Reporter::ended(std::uint64_t handle, const Transfer& transfer, std::optional<std::uint32_t> user, Instant end) {
  telemetry::TransferRecord record = transfer.record(end);
  record.bucket = name_of(bucket_of(transfer.path()));
  record.user = user;
  record.ended = clock_.wall_time();
  recorder_.record(record);

  auto& shard = ended_.of_this_processor();
  const MutexLock lock(shard.mutex);
  if (shard.value.size() == kMaxRemembered) shard.value.pop_front();
  shard.value.push_back({handle, record.action, std::move(record.path), record.bytes, transfer.last_activity()});
}

void Reporter::committed(const FilerPath& path, std::uint64_t size, std::uint32_t owner) {
  const FilerPath bucket = bucket_of(path);
  recorder_.record(telemetry::CommitRecord{.bucket = name_of(bucket),
                                           .key = std::string(path.relative_to(bucket)),
                                           .size = size,
                                           .owner = owner,
                                           .time = clock_.wall_time()});
}

std::vector<FileActivity> Reporter::lately_ended() const {
  std::vector<FileActivity> all;
  for (auto& shard : ended_) {
    const MutexLock lock(shard.mutex);
    all.insert(all.end(), shard.value.begin(), shard.value.end());
  }
  return all;
}

FilerPath Reporter::bucket_of(const FilerPath& path) const {
  return path.within(filer_.buckets) ? filer_.bucket_of(path.parent()) : FilerPath();
}

std::string Reporter::name_of(const FilerPath& bucket) const {
  return bucket.is_root() ? collection_ : std::string(bucket.name());
}

}  // namespace sw
