#include "client/chunks/uploader.h"

#include <algorithm>

#include "client/chunks/needle_codec.h"
#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/retry.h"

namespace sw {
namespace {

// A batch of assignments is all in one volume. That suits small needles, whose cost is in the calls; large ones should
// be spread over the servers.
constexpr std::size_t kSmallNeedle = 256 * kKiB;
constexpr int kMaxBatchSize = 64;
constexpr std::size_t kMaxBatches = 256;

// Well inside the 10 s that a token lasts.
constexpr Duration kAssignmentLifetime = std::chrono::seconds(4);

// A volume that is being moved takes no uploads for at least 5 s.
constexpr Duration kReplicasLifetime = std::chrono::seconds(4);
constexpr Duration kLoneServerLifetime = std::chrono::seconds(60);
constexpr std::size_t kMaxVolumes = 4096;

// The master goes on assigning to a silent server for a minute or more, and can't be told not to. So we draw again, and
// long enough to find one good volume among dozens. Once that has been in vain, the master is spared.
constexpr int kMaxDraws = 512;
constexpr int kFewerDraws = 48;
constexpr int kFewDraws = 4;
constexpr Duration kBetweenSearches = std::chrono::seconds(5);
constexpr Duration kBetweenLongSearches = std::chrono::minutes(2);

// For this long after a move, a server still replicates to the old place, which nobody names. If that one is silent,
// all that shows is a volume whose uploads fail or stall. A stall may also be a slow disk, so only some attempts are
// cut.
constexpr Duration kBlocklistTime = std::chrono::minutes(10);
constexpr int kFailFastAttempts = 2;

// A dead old place is one that we may never call ourselves, so a server's complaint about a replica counts as silence.
// So does a replicated upload that fails only after a long wait, as it does for a frozen one that we never knew.
constexpr Duration kComplaintLifetime = std::chrono::seconds(60);
constexpr Duration kLongWait = std::chrono::seconds(20);

// Even a hard mount says that the cluster is full.
constexpr Duration kMaxWaitForRoom = std::chrono::seconds(60);

}  // namespace

Uploader::Uploader(VolumeLocator& filer, VolumeDirectory& volumes, HttpNeedles& http, WriteStyle style,
                   Duration retry_time, Env& env, VolumeSyncer* syncer)
    : filer_(filer),
      volumes_(volumes),
      http_(http),
      style_(style),
      retry_time_(retry_time),
      env_(env),
      syncer_(syncer) {}

Result<Chunk> Uploader::store(const UploadTarget& target, std::span<const Bytes> pieces, ChunkTag tag) {
  Backoff backoff(env_.clock, retry_time_);
  const Instant stop_waiting_for_room = env_.clock.now() + kMaxWaitForRoom;
  for (std::int64_t attempt = 0;; ++attempt) {
    auto chunk = store_once(target, pieces, attempt < kFailFastAttempts);
    if (chunk) {
      known_full_ = false;
      if (const MutexLock lock(mutex_); syncer_ != nullptr)
        last_unsynced_[chunk->id.volume] = {chunk->id, env_.clock.now()};
      chunk->stamp = env_.clock.wall_time().time_since_epoch().count();
      const std::string id = chunk->id.str();
      SW_ASSIGN(chunk->etag,
                tag == ChunkTag::kMd5OfBytes ? md5_in_base64(pieces) : md5_in_base64(std::array{as_bytes(id)}));
    }
    if (!chunk.failed_with(Errc::kUnavailable) && !chunk.failed_with(Errc::kNoSpace)) return chunk;
    const bool no_room = chunk.failed_with(Errc::kNoSpace);
    const bool give_up_now = no_room && (known_full_ || env_.clock.now() > stop_waiting_for_room);
    const Status waited = give_up_now ? chunk.error() : backoff.after(chunk.error());
    if (waited.failed_with(Errc::kNoSpace)) known_full_ = true;
    SW_TRY(waited);
  }
}

Status Uploader::sync(std::span<const Chunk> chunks) {
  std::vector<FileId> needles(chunks.size());
  std::ranges::transform(chunks, needles.begin(), &Chunk::id);
  return syncer_ == nullptr ? Status() : syncer_->sync(needles);
}

Status Uploader::sync_all() {
  SW_ASSIGN(const auto alone, lock_interruptibly(sync_all_mutex_));
  MutexLock lock(mutex_);
  auto taken = std::exchange(last_unsynced_, {});
  lock.unlock();
  std::vector<FileId> needles;
  for (const auto& [volume, last] : taken) {
    if (env_.clock.now() - last.second < kWriteBackTime) needles.push_back(last.first);
  }
  if (needles.empty()) return {};
  Status synced = syncer_->sync(needles);
  lock.lock();
  if (!synced) last_unsynced_.merge(taken);
  return synced;
}

Result<Chunk> Uploader::store_once(const UploadTarget& target, std::span<const Bytes> pieces, bool fail_fast) {
  SW_ASSIGN(const Assignment assignment, next_assignment(target, total_size(pieces)));
  const HostPort& server = volumes_.address_of(assignment.location);
  const OtherHolders others = other_holders(assignment);
  const bool last_resort = any_server_down() && is_blocklisted(assignment.id.volume);
  WriteStyle style = style_;
  style.sync = style.sync || (syncer_ != nullptr && !syncer_->can_sync(server, assignment.location.grpc_port));
  style.fail_fast = fail_fast && !last_resort && !others.present.empty();
  const Instant began = env_.clock.now();
  const telemetry::Attempt attempt(env_.stats, server, telemetry::Way::kHttpWrite, assignment.id, total_size(pieces));
  auto chunk = attempt.end_with(http_.write(server, assignment, pieces, style, others));
  if (chunk && last_resort) {
    const MutexLock lock(mutex_);
    blocklisted_until_.erase(assignment.id.volume);
  }
  if (chunk || chunk.failed_with(Errc::kInterrupted) || chunk.failed_with(Errc::kDenied)) return chunk;

  const std::string& reason = chunk.error().message;
  // The Go and the Rust volume server differ in their words, and in their capitals.
  const auto says = [text = lowercase(reason)](std::string_view words) { return text.find(words) != text.npos; };
  log::debug("upload of {} to {} failed: {}", assignment.id, server, reason);
  const MutexLock lock(mutex_);
  batches_.clear();
  holders_[assignment.id.volume].expires = {};
  if (blocklisted_until_.size() >= kMaxVolumes) blocklisted_until_.clear();
  const bool stalled = !others.present.empty() && env_.clock.now() - began >= kLongWait;
  if (stalled || says("failed to write to replicas") || says("replication failed")) {
    complaint_ends_at_ = env_.clock.now() + kComplaintLifetime;
  }
  if (any_server_down()) blocklisted_until_[assignment.id.volume] = env_.clock.now() + kBlocklistTime;
  // Whatever went wrong there, such as a volume that has become read-only, another volume may do.
  return fail(says("no space left") ? Errc::kNoSpace : Errc::kUnavailable, "cannot store {} on {}: {}", assignment.id,
              server, reason);
}

bool Uploader::any_server_down() const {
  return http_.any_silent() || env_.clock.now() < complaint_ends_at_.load();
}

bool Uploader::is_blocklisted(VolumeId volume) {
  const MutexLock lock(mutex_);
  const auto found = blocklisted_until_.find(volume);
  return found != blocklisted_until_.end() && env_.clock.now() < found->second;
}

Result<Assignment> Uploader::next_assignment(const UploadTarget& target, std::uint64_t size) {
  const UploadTarget directory{target.path.parent(), target.ttl};
  const Instant now = env_.clock.now();
  int count = 1;
  if (size < kSmallNeedle) {
    const MutexLock lock(mutex_);
    for (const UploadTarget* scope : {&target, &directory}) {
      const auto batch = batches_.find(*scope);
      if (batch == batches_.end() || batch->second.spare.empty() || now > batch->second.expires) continue;
      Assignment assignment = std::move(batch->second.spare.back());
      batch->second.spare.pop_back();
      return assignment;
    }
    if (batches_.size() >= kMaxBatches) batches_.clear();
    Batch& batch = batches_[directory];
    if (now > batch.expires) batch = {.expires = now + kAssignmentLifetime};
    count = std::exchange(batch.next_count, std::min(kMaxBatchSize, 4 * batch.next_count));
  }

  SW_ASSIGN(auto assignments, assign_around_silence({target.path, target.ttl, size, count}));
  if (assignments.size() > 1) {
    const bool shared = filer_.places_alike(directory.path);
    const MutexLock lock(mutex_);
    Batch& batch = batches_[shared ? directory : target];
    batch.spare.assign(assignments.rbegin(), std::prev(assignments.rend()));
    batch.expires = now + kAssignmentLifetime;
  }
  return std::move(assignments.front());
}

// Failing all else, it gives an assignment whose replica is silent: the server there may still reach what we can't.
Result<std::vector<Assignment>> Uploader::assign_around_silence(const AssignRequest& wanted) {
  if (!any_server_down()) return filer_.assign(wanted);
  const auto silent = [&](const HostPort& server) { return http_.is_silent(server); };
  const Instant now = env_.clock.now();
  const Instant failed_at = search_failed_at_;
  const bool search = now >= failed_at + kBetweenSearches;
  const int search_draws = now >= failed_at + kBetweenLongSearches ? kMaxDraws : kFewerDraws;
  std::vector<Assignment> best;
  int best_score = -1;
  for (int draw = 0; draw < (search ? search_draws : kFewDraws); ++draw) {
    SW_ASSIGN(auto assignments, filer_.assign(wanted));
    const bool reachable = !silent(volumes_.address_of(assignments.front().location));
    const bool all_answer = reachable && std::ranges::none_of(other_holders(assignments.front()).present, silent);
    if (all_answer && !is_blocklisted(assignments.front().id.volume)) {
      search_failed_at_ = Instant::min();
      return assignments;
    }
    const int score = static_cast<int>(reachable) + static_cast<int>(all_answer);
    if (score > best_score) std::tie(best, best_score) = std::pair(std::move(assignments), score);
  }
  if (search) search_failed_at_ = env_.clock.now();
  return best;
}

// None if the filer can't say. What readers know of a volume may date from before it became writable.
OtherHolders Uploader::other_holders(const Assignment& assignment) {
  const Instant now = env_.clock.now();
  MutexLock lock(mutex_);
  if (holders_.size() >= kMaxVolumes) holders_.clear();
  Holders known = holders_[assignment.id.volume];
  lock.unlock();
  if (now >= known.expires) {
    const auto located = filer_.locate(assignment.id.volume);
    if (!located) return {};
    known.located_at = now;
    known.expires = now + (located->size() > 1 ? kReplicasLifetime : kLoneServerLifetime);
    std::erase_if(known.seen_at, [now](const auto& seen) { return now - seen.second > kBlocklistTime; });
    for (const VolumeLocation& location : *located) known.seen_at[volumes_.address_of(location)] = now;
    lock.lock();
    holders_[assignment.id.volume] = known;
  }
  OtherHolders others;
  for (const auto& [server, when] : known.seen_at) {
    if (server == volumes_.address_of(assignment.location)) continue;
    (when == known.located_at ? others.present : others.former).push_back(server);
  }
  return others;
}

}  // namespace sw
