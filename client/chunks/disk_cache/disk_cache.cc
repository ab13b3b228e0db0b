#include "client/chunks/disk_cache/disk_cache.h"

#include <algorithm>

#include "client/chunks/disk_cache/chunk_file.h"
#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/small_file.h"
#include "common/telemetry/io_counters.h"
#include "common/telemetry/moved.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kWriters = 4;
constexpr std::size_t kMaxTasks = 4096;
constexpr Duration kUseResolution = 1s;
constexpr Duration kRestAfterFailure = 1s;
constexpr Duration kBetweenWarnings = 1min;
constexpr Duration kLastTimeout = 2s;

constexpr const char* kCure =
    "give --cache-dir a directory that this user may write, on a disk with room; under the module's units, one in "
    "/var/cache/seaweedfs-vfs or in their ReadWritePaths=";

}  // namespace

Result<std::unique_ptr<DiskCache>> DiskCache::open(const DiskCacheOptions& options, ChunkSource& source, Env& env) {
  if (lies_within(options.directory, options.mount_point)) {
    return Error{Errc::kInvalid, "--cache-dir is inside the mount; give a directory on a local disk"};
  }
  auto directory = disk_cache::CacheDirectory::open(options.directory, options.size, env.clock);
  if (!directory) return fail(Errc::kInvalid, "{}; {}", directory.error().message, kCure);
  SW_ASSIGN(auto waiting, BufferPool::create(options.memory));
  log::info("keeping up to {} of chunks in {}", format_size(options.size), (*directory)->path().string());
  return std::unique_ptr<DiskCache>(
      new DiskCache(*std::move(directory), std::move(waiting), options.cluster, source, env));
}

DiskCache::DiskCache(std::unique_ptr<disk_cache::CacheDirectory> directory, std::unique_ptr<BufferPool> waiting,
                     std::string cluster, ChunkSource& source, Env& env)
    : directory_(std::move(directory)),
      waiting_(std::move(waiting)),
      cluster_(std::move(cluster)),
      source_(source),
      env_(env),
      writers_("disk-cache", kWriters) {
  if (claim(Task::kTrim, {})) start(Task::kTrim, {}, [this] { return directory_->trim(); });
}

DiskCache::~DiskCache() {
  wait_until_idle(kLastTimeout);
}

Status DiskCache::read(const ChunkRead& request, Buffer& destination) {
  const Chunk& chunk = request.chunk;
  if (!chunk.cipher_key.empty() || request.range.empty()) return source_.read(request, destination);
  SW_ASSIGN(const Name name, Name::of(cluster_, chunk));

  const ByteRange needed = request.needed.value_or(request.range);
  const auto found = directory_->read(name, chunk.range.length, needed.offset, request.needed_in(destination.bytes()));
  if (found) {
    log::debug("disk cache hit: {} ({} B)", chunk.id, needed.length);
    env_.stats.count_hit(telemetry::Cache::kDisk, needed.length);
    telemetry::credit({.disk_cache = needed.length});
    telemetry::take_queue_wait();  // no server has caused it
    if (std::chrono::abs(env_.clock.wall_time() - found->used) >= kUseResolution && claim(Task::kMarkUsed, name)) {
      start(Task::kMarkUsed, name, [this, name] {
        directory_->mark_used(name);
        return Status();
      });
    }
    return {};
  }

  env_.stats.count_miss(telemetry::Cache::kDisk);
  const bool damaged = found.failed_with(Errc::kCorrupt);
  if (damaged) {
    warn(&quiet_on_damage_until_, fmt::format("the disk cache's file {} is damaged, so {} is read from the cluster: {}",
                                              name.str(), chunk.id, found.error().message));
  }
  Status fetched = fetch(request, destination);
  const bool kept = fetched && request.whole() && keep(name, destination.bytes(), damaged);
  if (damaged && !kept && claim(Task::kDiscard, name)) {
    start(Task::kDiscard, name, [this, name] { return directory_->discard(name); });
  }
  return fetched;
}

bool DiskCache::holds(const Chunk& chunk) const {
  const auto name = Name::of(cluster_, chunk);
  return name && directory_->holds(*name);
}

Status DiskCache::fill(const Chunk& chunk) {
  if (!chunk.cipher_key.empty()) return {};
  SW_ASSIGN(const Name name, Name::of(cluster_, chunk));
  if (directory_->holds(name)) {
    directory_->mark_used(name);
    return {};
  }
  Buffer bytes = Buffer::on_heap(chunk.range.length);
  SW_TRY(source_.read({.chunk = chunk, .range = {0, chunk.range.length}}, bytes));
  const Buffer image = Buffer::on_heap(disk_cache::file_size_for(chunk.range.length));
  std::ranges::copy(bytes.bytes(), image.data());
  disk_cache::complete_image(name, chunk.range.length, image.bytes());
  return directory_->store(name, image.bytes());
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
  if (!room || !claim(Task::kStore, name)) return false;
  std::ranges::copy(chunk, room->data());
  const auto image = std::make_shared<Buffer>(*std::move(room));
  start(Task::kStore, name, [this, name, image, replaces, length = chunk.size()]() -> Status {
    const Buffer taken = std::move(*image);
    if (replaces) SW_TRY(directory_->discard(name));
    disk_cache::complete_image(name, length, taken.bytes());
    return directory_->store(name, taken.bytes());
  });
  return true;
}

bool DiskCache::wait_until_idle(Duration timeout) {
  MutexLock lock(mutex_);
  return settled_.wait_for(lock, timeout, [&]() SW_REQUIRES(mutex_) { return tasks_.empty(); });
}

bool DiskCache::claim(Task task, const Name& name) {
  const MutexLock lock(mutex_);
  if (tasks_.size() >= kMaxTasks || (task == Task::kStore && env_.clock.now() < resting_until_)) return false;
  return tasks_.emplace(task, name).second;
}

void DiskCache::start(Task task, const Name& name, std::function<Status()> work) {
  writers_.submit([this, task, name, work = std::move(work)] {
    const Status done = current_interrupt().stop_requested() ? interrupted_error() : work();
    // Another daemon is busy for long only while it counts or trims a large cache.
    if (done.failed_with(Errc::kBusy)) {
      log::debug("the disk cache is not storing: {}", done.error().message);
    } else if (!done && !done.failed_with(Errc::kInterrupted)) {
      warn(&quiet_on_failure_until_, fmt::format("the disk cache in {} is not storing: {}. If this lasts, {}",
                                                 directory_->path().string(), done.error().message, kCure));
    }
    const MutexLock lock(mutex_);
    if (!done && task == Task::kStore) resting_until_ = env_.clock.now() + kRestAfterFailure;
    tasks_.erase({task, name});
    if (tasks_.empty()) settled_.notify_all();
  });
}

void DiskCache::warn(Instant* quiet_until, const std::string& message) {
  MutexLock lock(mutex_);
  const bool due = env_.clock.now() >= *quiet_until;
  if (due) *quiet_until = env_.clock.now() + kBetweenWarnings;
  lock.unlock();
  if (due) {
    log::warning("{}", message);
  } else {
    log::debug("{}", message);
  }
}

}  // namespace sw
