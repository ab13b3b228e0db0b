#include "client/file/chunk_cache.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/parse.h"
#include "common/telemetry/io_counters.h"
#include "common/telemetry/moved.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kFetchThreads = 16;

// For fetches ahead of at least kBulk: one permit for each processor, so that their bytes stay in its cache.
constexpr std::size_t kBulk = 2 * kMiB;
constexpr unsigned kMinBulkFetches = 2;
constexpr Duration kPermitTimeout = 20ms;

// One reader's read-ahead does not evict what another is about to read.
constexpr Duration kAbandonedAfter = 2s;

}  // namespace

// `buffer` belongs to the fetching thread while the state is kFetching, and does not change once it is kReady.
struct ChunkCache::Slot {
  enum class State { kQueued, kFetching, kReady, kFailed };

  Key key;
  std::uint64_t unserved SW_GUARDED_BY(&Shards::Shard::mutex) = 0;
  State state SW_GUARDED_BY(&Shards::Shard::mutex) = State::kQueued;
  Buffer buffer;
  // A failure that those who waited for it need not try again.
  std::optional<Error> verdict SW_GUARDED_BY(&Shards::Shard::mutex);
  telemetry::Moved uncredited SW_GUARDED_BY(&Shards::Shard::mutex);  // goes to its first reader
  bool cached SW_GUARDED_BY(&Shards::Shard::mutex) = true;
  Instant last_used SW_GUARDED_BY(&Shards::Shard::mutex);
  LruList<Slot*>::Position position SW_GUARDED_BY(&Shards::Shard::mutex);
  std::condition_variable_any settled;
};

ChunkCache::ChunkCache(ChunkSource& source, BufferPool& pool, Env& env, std::uint64_t max_chunk_list_bytes)
    : source_(source),
      pool_(pool),
      env_(env),
      max_chunk_list_bytes_(max_chunk_list_bytes),
      limiter_(std::max(kMinBulkFetches, std::thread::hardware_concurrency()), kPermitTimeout),
      fetchers_("fetch", kFetchThreads) {}

std::uint64_t ChunkCache::max_unit_size() const {
  return pool_.capacity() / 3;
}

std::uint64_t ChunkCache::max_window() const {
  return pool_.capacity() / 3;
}

ChunkCache::Key ChunkCache::key_of(const ChunkRead& read) {
  return {read.chunk.id, read.chunk.generation(), read.range.offset, read.range.length};
}

ChunkCache::Shards::Shard& ChunkCache::shard_of(const ChunkRead& read) const {
  return shards_.of(raw(read.chunk.id.needle));
}

bool ChunkCache::holds(const Unit& unit) const {
  auto& shard = shard_of(unit.read);
  const MutexLock lock(shard.mutex);
  return shard.value.slots.contains(key_of(unit.read));
}

bool ChunkCache::is_ready(const Unit& unit) const {
  auto& shard = shard_of(unit.read);
  const MutexLock lock(shard.mutex);
  const auto found = shard.value.slots.find(key_of(unit.read));
  return found != shard.value.slots.end() && found->second->state == Slot::State::kReady;
}

Result<ChunkCache::Served> ChunkCache::read(const Unit& unit, ByteRange part, ReadReply& reply) {
  Served served = Served::kAtOnce;
  auto& shard = shard_of(unit.read);
  MutexLock lock(shard.mutex);
  SlotPtr slot;
  while (!slot || slot->state != Slot::State::kReady) {
    if (slot && slot->verdict) return *slot->verdict;
    const auto found = shard.value.slots.find(key_of(unit.read));
    slot = found != shard.value.slots.end() ? found->second : shard.value.insert(unit, env_.clock.now());
    if (slot->state == Slot::State::kReady) break;
    served = Served::kAfterWait;
    if (slot->state == Slot::State::kQueued) {
      SW_TRY(fetch(shard, slot, unit.read, reply));
      continue;
    }
    // The fetching thread may be waiting for the very buffers that this reply holds.
    const auto settled = [&]() SW_REQUIRES(shard.mutex) { return slot->state != Slot::State::kFetching; };
    if (!slot->settled.wait_for(lock, current_interrupt(), 100ms, settled)) reply.flatten();
    if (!slot->settled.wait(lock, current_interrupt(), settled)) return interrupted_error();
  }

  telemetry::credit(std::exchange(slot->uncredited, {}));
  if (served == Served::kAtOnce) {
    env_.stats.count_hit(telemetry::Cache::kMemory, part.length);
  } else {
    env_.stats.count_miss(telemetry::Cache::kMemory);
  }
  slot->unserved -= std::min(slot->unserved, part.length);
  if (slot->unserved == 0) {
    shard.value.remove(*slot);
  } else if (slot->cached) {
    slot->last_used = env_.clock.now();
    shard.value.by_use.touch(slot->position);
  }
  lock.unlock();
  const Bytes bytes = slot->buffer.bytes().subspan(part.offset - unit.read.range.offset, part.length);
  reply.append(bytes, std::move(slot));
  return served;
}

Status ChunkCache::read_through(const ChunkRead& request, ReadReply& reply) {
  env_.stats.count_miss(telemetry::Cache::kMemory);
  SW_ASSIGN(Buffer buffer, take_buffer(request.range.length, reply));
  SW_TRY(source_.read(request, buffer));
  const Bytes bytes = request.needed_in(buffer.bytes());
  reply.append(bytes, std::make_shared<Buffer>(std::move(buffer)));
  return {};
}

bool ChunkCache::prefetch(Unit unit) {
  const std::size_t size = unit.read.range.length;
  if (holds(unit)) return true;
  if (size > max_unit_size()) return false;
  std::optional<Buffer> buffer;
  while (pool_.used() + size > pool_.capacity() / 4 * 3 || !(buffer = pool_.try_take(size))) {
    if (!evict_one(kAbandonedAfter)) return false;
  }
  auto& shard = shard_of(unit.read);
  MutexLock lock(shard.mutex);
  if (shard.value.slots.contains(key_of(unit.read))) return true;
  const SlotPtr slot = shard.value.insert(unit, env_.clock.now());
  slot->buffer = *std::move(buffer);
  lock.unlock();

  unit.read.speculative = true;
  fetchers_.submit([this, queued = std::weak_ptr(slot), request = std::move(unit.read), since = env_.clock.now()] {
    std::optional<ConcurrencyLimiter::Permit> permit;
    if (request.range.length >= kBulk && !queued.expired()) permit.emplace(limiter_);
    auto& home = shard_of(request);
    const MutexLock task_lock(home.mutex);
    const SlotPtr claimed = queued.lock();
    if (!claimed || claimed->state != Slot::State::kQueued || current_interrupt().stop_requested()) return;
    telemetry::note_queue_wait(env_.clock.now() - since);
    ReadReply none;
    // If this fails, the reader will try for itself, and report it.
    static_cast<void>(fetch(home, claimed, request, none));
  });
  return true;
}

Status ChunkCache::fetch(Shards::Shard& shard, const SlotPtr& slot, const ChunkRead& request, ReadReply& reply) {
  slot->state = Slot::State::kFetching;
  shard.mutex.unlock();
  const telemetry::MovedScope moved;
  Status status = [&]() -> Status {
    std::unique_lock<std::timed_mutex> permit;
    if (request.range.length > max_unit_size()) {
      reply.flatten();  // it may hold part of the pool, or an earlier chunk of this kind
      SW_ASSIGN(permit, lock_interruptibly(oversized_mutex_));
    }
    if (slot->buffer.size() == 0) {
      SW_ASSIGN(slot->buffer, take_buffer(request.range.length, reply));
    }
    return source_.read(request, slot->buffer);
  }();
  shard.mutex.lock();
  slot->state = status ? Slot::State::kReady : Slot::State::kFailed;
  slot->last_used = env_.clock.now();
  slot->uncredited = moved.total();
  if (!status) {
    if (!request.speculative && !status.failed_with(Errc::kInterrupted)) slot->verdict = status.error();
    slot->buffer = {};
    shard.value.remove(*slot);
  }
  slot->settled.notify_all();
  return status;
}

Result<Buffer> ChunkCache::take_buffer(std::size_t size, ReadReply& reply) {
  if (size > HttpNeedles::kMaxNeedleSize) {
    return fail(Errc::kCorrupt, "a gzip or encrypted chunk of {} is over the limit of {}", format_size(size),
                format_size(HttpNeedles::kMaxNeedleSize));
  }
  if (size > max_unit_size()) {
    evict_oversized();
    return Buffer::on_heap(size);
  }
  while (!current_interrupt().stop_requested()) {
    if (auto buffer = pool_.try_take(size)) return *std::move(buffer);
    if (evict_one(0s)) continue;
    reply.flatten();  // nobody may wait for the pool while holding part of it
    const telemetry::Waiting waiting(env_.stats, telemetry::Wait::kBuffers);
    auto buffer = pool_.take_within(size, 10ms);
    telemetry::note_queue_wait(waiting.so_far());
    if (buffer) return *std::move(buffer);
  }
  return interrupted_error();
}

bool ChunkCache::evict_one(Duration min_idle) {
  Instant oldest = env_.clock.now() - min_idle;
  Shards::Shard* chosen = nullptr;
  for (Shards::Shard& shard : shards_) {
    const MutexLock lock(shard.mutex);
    if (const Slot* slot = shard.value.oldest_idle(); slot != nullptr && slot->last_used <= oldest) {
      oldest = slot->last_used;
      chosen = &shard;
    }
  }
  if (chosen == nullptr) return false;
  const MutexLock lock(chosen->mutex);
  // If it has been used or has gone meanwhile, the caller looks again.
  if (Slot* slot = chosen->value.oldest_idle(); slot != nullptr && slot->last_used <= oldest) {
    chosen->value.remove(*slot);
  }
  return true;
}

// The pool's shortage would never evict these, so only the newest is kept.
void ChunkCache::evict_oversized() {
  for (auto& shard : shards_) {
    const MutexLock lock(shard.mutex);
    for (Slot* slot : std::vector(shard.value.by_use.begin(), shard.value.by_use.end())) {
      if (slot->state == Slot::State::kReady && slot->buffer.size() > max_unit_size()) shard.value.remove(*slot);
    }
  }
}

ChunkCache::SlotPtr ChunkCache::SlotTable::insert(const Unit& unit, Instant now) {
  auto slot = std::make_shared<Slot>();
  slot->key = key_of(unit.read);
  slot->unserved = unit.expected_use;
  slot->last_used = now;
  slot->position = by_use.add(slot.get());
  slots.emplace(slot->key, slot);
  return slot;
}

void ChunkCache::SlotTable::remove(Slot& slot) {
  if (!std::exchange(slot.cached, false)) return;
  by_use.remove(slot.position);
  slots.erase(Key(slot.key));
}

ChunkCache::Slot* ChunkCache::SlotTable::oldest_idle() const {
  const auto found = std::ranges::find_if(by_use, [](const Slot* slot) SW_REQUIRES(&Shards::Shard::mutex) {
    return slot->state != Slot::State::kFetching;
  });
  return found == by_use.end() ? nullptr : *found;
}

}  // namespace sw
