#include "daemon/transport/uploader.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"

namespace sw {
namespace {

// A batch of places is all in one volume. That suits small needles, whose cost is in the calls; large ones should be
// spread over the servers.
constexpr std::size_t kSmallNeedle = 256 * kKiB;
constexpr int kLargestBatch = 64;

// Well inside the 10 s that a token lasts.
constexpr Duration kPlaceLifetime = std::chrono::seconds(4);

}  // namespace

Uploader::Uploader(VolumeLocator& filer, VolumeDirectory& volumes, HttpNeedles& http, WriteStyle style,
                   Duration retry_time, const Clock& clock)
    : filer_(filer), volumes_(volumes), http_(http), style_(style), retry_time_(retry_time), clock_(clock) {}

Result<Chunk> Uploader::store(UploadTarget& target, std::span<const Bytes> pieces) {
  Backoff backoff(clock_, retry_time_);
  while (true) {
    auto chunk = store_once(target, pieces);
    if (!chunk.failed_with(Errc::kUnavailable) && !chunk.failed_with(Errc::kNoSpace)) return chunk;
    SW_TRY(backoff.after(chunk.error()));
  }
}

Result<Chunk> Uploader::store_once(UploadTarget& target, std::span<const Bytes> pieces) {
  SW_ASSIGN(const Assignment place, next_place(target, total_size(pieces) < kSmallNeedle));
  const HostPort& server = volumes_.address_of(place.location);
  auto chunk = http_.write(server, place, pieces, style_);
  if (chunk || chunk.failed_with(Errc::kInterrupted)) return chunk;

  const std::string& reason = chunk.error().message;
  log::debug("upload of {} to {} failed: {}", place.id, server, reason);
  const std::lock_guard lock(target.mutex_);
  target.spare_.clear();
  // Whatever went wrong there, such as a volume that has become read-only, another place may do.
  const bool full = reason.find("no space left") != std::string::npos;
  return fail(full ? Errc::kNoSpace : Errc::kUnavailable, "cannot store {} on {}: {}", place.id, server, reason);
}

void Uploader::assign_ahead(UploadTarget& target) {
  const std::lock_guard assigning(target.assigning_ahead_);
  const Instant now = clock_.now();
  auto places = filer_.assign(target.path_, target.ttl_, 1);
  const std::lock_guard lock(target.mutex_);
  if (!places || !target.spare_.empty()) return;
  target.spare_ = *std::move(places);
  target.spare_until_ = now + kPlaceLifetime;
}

Result<Assignment> Uploader::next_place(UploadTarget& target, bool small) {
  SW_TRY(lock_interruptibly(target.assigning_ahead_));
  std::unique_lock lock(target.mutex_);
  const Instant now = clock_.now();
  if (small && !target.spare_.empty() && now < target.spare_until_) {
    Assignment place = std::move(target.spare_.back());
    target.spare_.pop_back();
    return place;
  }
  const int count = small ? std::exchange(target.next_batch_, std::min(kLargestBatch, 2 * target.next_batch_)) : 1;
  lock.unlock();

  SW_ASSIGN(auto places, filer_.assign(target.path_, target.ttl_, count));
  lock.lock();
  if (places.size() > 1) {
    target.spare_.assign(places.rbegin(), std::prev(places.rend()));
    target.spare_until_ = now + kPlaceLifetime;
  }
  return std::move(places.front());
}

}  // namespace sw
