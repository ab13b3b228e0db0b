#include "client/chunks/disk_cache/disk_cache.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/small_file.h"
#include "common/telemetry/io_counters.h"
#include "client/chunks/disk_cache/chunk_file.h"
#include "common/telemetry/moved.h"
#include "common/telemetry/waits.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kWriters = 4;
constexpr std::size_t kMostChores = 4096;
constexpr Duration kUseResolution = 1s;
constexpr Duration kRestAfterFailure = 1s;
constexpr Duration kBetweenWarnings = 1min;
constexpr Duration kLastPatience = 2s;

constexpr const char* kCure =
    "give --cache-dir a folder that this user may write, on a disk with room; under the module's units, one in "
    "/var/cache/seaweedfs-vfs or in their ReadWritePaths=";

}  // namespace

Result<std::unique_ptr<DiskCache>> DiskCache::open(const DiskCacheOptions& options, ChunkSource& source,
                                                   const Clock& clock) {
  if (lies_within(options.folder, options.mount_point)) {
    return Error{Errc::kInvalid, "--cache-dir is inside the mount; give a folder on a local disk"};
  }
  auto folder = disk_cache::CacheFolder::open(options.folder, options.size, clock);
  if (!folder) return fail(Errc::kInvalid, "{}; {}", folder.error().message, kCure);
  SW_ASSIGN(auto waiting, BufferPool::create(options.memory));
  log::info("keeping up to {} of chunks in {}", format_size(options.size), (*folder)->path().string());
  return std::unique_ptr<DiskCache>(
      new DiskCache(*std::move(folder), std::move(waiting), options.cluster, source, clock));
}

DiskCache::DiskCache(std::unique_ptr<disk_cache::CacheFolder> folder, std::unique_ptr<BufferPool> waiting,
                     std::string cluster, ChunkSource& source, const Clock& clock)
    : folder_(std::move(folder)),
      waiting_(std::move(waiting)),
      cluster_(std::move(cluster)),
      source_(source),
      clock_(clock),
      writers_("disk-cache", kWriters) {
  if (claim(Chore::kTrim, {})) start(Chore::kTrim, {}, [this] { return folder_->trim(); });
}

DiskCache::~DiskCache() {
  settle(kLastPatience);
}

Status DiskCache::read(const ChunkRead& request, Buffer& destination) {
  const Chunk& chunk = request.chunk;
  if (!chunk.cipher_key.empty() || request.range.empty()) return source_.read(request, destination);
  SW_ASSIGN(const Name name, Name::of(cluster_, chunk));

  const ByteRange needed = request.needed.value_or(request.range);
  const auto found = folder_->read(name, chunk.range.length, needed.offset, request.needed_in(destination.bytes()));
  if (found) {
    log::debug("disk cache hit: {} ({} B)", chunk.id, needed.length);
    telemetry::count_hit(telemetry::Cache::kDisk, needed.length);
    telemetry::credit({.disk_cache = needed.length});
    telemetry::take_queue_wait();  // no server has caused it
    if (std::chrono::abs(clock_.wall_time() - found->used) >= kUseResolution && claim(Chore::kMarkUsed, name)) {
      start(Chore::kMarkUsed, name, [this, name] {
        folder_->mark_used(name);
        return Status();
      });
    }
    return {};
  }

  telemetry::count_miss(telemetry::Cache::kDisk);
  const bool damaged = found.failed_with(Errc::kCorrupt);
  if (damaged) {
    warn(&quiet_on_damage_until_, fmt::format("the disk cache's file {} is damaged, so {} is read from the cluster: {}",
                                              name.str(), chunk.id, found.error().message));
  }
  Status fetched = fetch(request, destination);
  const bool kept = fetched && request.whole() && keep(name, destination.bytes(), damaged);
  if (damaged && !kept && claim(Chore::kDiscard, name)) {
    start(Chore::kDiscard, name, [this, name] { return folder_->discard(name); });
  }
  return fetched;
}

bool DiskCache::holds(const Chunk& chunk) const {
  const auto name = Name::of(cluster_, chunk);
  return name && folder_->holds(*name);
}

Status DiskCache::fill(const Chunk& chunk) {
  if (!chunk.cipher_key.empty()) return {};
  SW_ASSIGN(const Name name, Name::of(cluster_, chunk));
  if (folder_->holds(name)) {
    folder_->mark_used(name);
    return {};
  }
  Buffer bytes = Buffer::on_heap(chunk.range.length);
  SW_TRY(source_.read({.chunk = chunk, .range = {0, chunk.range.length}}, bytes));
  const Buffer image = Buffer::on_heap(disk_cache::file_size_for(chunk.range.length));
  std::ranges::copy(bytes.bytes(), image.data());
  disk_cache::complete_image(name, chunk.range.length, image.bytes());
  return folder_->store(name, image.bytes());
}

// Exporters must not be asked to pin what will come from the disk.
Status DiskCache::fetch(const ChunkRead& request, Buffer& destination) {
  if (!request.upcoming) return source_.read(request, destination);
  ChunkRead narrowed = request;
  narrowed.upcoming = [&] {
    std::vector<Chunk> chunks = request.upcoming();
    std::erase_if(chunks, [&](const Chunk& chunk) { return holds(chunk); });
    return chunks;
  };
  return source_.read(narrowed, destination);
}

// The reader pays for one copy, or for nothing if the disk is behind.
bool DiskCache::keep(const Name& name, Bytes chunk, bool replaces) {
  auto room = waiting_->try_take(disk_cache::file_size_for(chunk.size()));
  if (!room || !claim(Chore::kStore, name)) return false;
  std::ranges::copy(chunk, room->data());
  const auto image = std::make_shared<Buffer>(*std::move(room));
  start(Chore::kStore, name, [this, name, image, replaces, length = chunk.size()]() -> Status {
    const Buffer taken = std::move(*image);
    if (replaces) SW_TRY(folder_->discard(name));
    disk_cache::complete_image(name, length, taken.bytes());
    return folder_->store(name, taken.bytes());
  });
  return true;
}

bool DiskCache::settle(Duration patience) {
  MutexLock lock(mutex_);
  return settled_.wait_for(lock, patience, [&]() SW_REQUIRES(mutex_) { return chores_.empty(); });
}

bool DiskCache::claim(Chore chore, const Name& name) {
  const MutexLock lock(mutex_);
  if (chores_.size() >= kMostChores || (chore == Chore::kStore && clock_.now() < resting_until_)) return false;
  return chores_.emplace(chore, name).second;
}

void DiskCache::start(Chore chore, const Name& name, std::function<Status()> work) {
  writers_.submit([this, chore, name, work = std::move(work)] {
    const Status done = current_interrupt().stop_requested() ? interrupted_error() : work();
    // Another daemon is busy for long only while it counts or trims a large cache.
    if (done.failed_with(Errc::kBusy)) {
      log::debug("the disk cache is not storing: {}", done.error().message);
    } else if (!done && !done.failed_with(Errc::kInterrupted)) {
      warn(&quiet_on_failure_until_, fmt::format("the disk cache in {} is not storing: {}. If this lasts, {}",
                                                 folder_->path().string(), done.error().message, kCure));
    }
    const MutexLock lock(mutex_);
    if (!done && chore == Chore::kStore) resting_until_ = clock_.now() + kRestAfterFailure;
    chores_.erase({chore, name});
    if (chores_.empty()) settled_.notify_all();
  });
}

void DiskCache::warn(Instant* quiet_until, const std::string& message) {
  MutexLock lock(mutex_);
  const bool due = clock_.now() >= *quiet_until;
  if (due) *quiet_until = clock_.now() + kBetweenWarnings;
  lock.unlock();
  if (due) {
    log::warning("{}", message);
  } else {
    log::debug("{}", message);
  }
}

}  // namespace sw
