#include "daemon/vfs/transfer.h"

#include <algorithm>
#include <limits>

#include "common/seaweed/file_id.h"

namespace sw {
namespace {

// Beyond this many, the transfer has failed for good.
constexpr std::size_t kMaxFailures = 64;
constexpr std::uint64_t kNoOffset = std::numeric_limits<std::int64_t>::max();

int gravity_of(telemetry::Outcome outcome) {
  if (outcome == telemetry::Outcome::kCancelled) return 0;
  return outcome == telemetry::Outcome::kExpired ? 1 : 2;
}

telemetry::Outcome outcome_of(Errc code) {
  if (code == Errc::kInterrupted) return telemetry::Outcome::kCancelled;
  return code == Errc::kUnavailable || code == Errc::kTimedOut ? telemetry::Outcome::kExpired
                                                               : telemetry::Outcome::kFailed;
}

FilerPath path_in(const std::string& text) {
  auto path = FilerPath::parse(text);
  return path ? *std::move(path) : FilerPath();
}

}  // namespace

Transfer::Transfer(const handover::SavedFile::Transfer& saved)
    : Transfer(saved.writes() ? telemetry::Action::kWrite : telemetry::Action::kRead, path_in(saved.path()),
               Instant(std::chrono::nanoseconds(saved.began()))) {
  bytes_.add(saved.bytes());
  credit({saved.by_rdma(), saved.by_http(), saved.from_disk_cache()});
  has_failed_ = saved.outcome() != 0;
  if (has_failed_)
    failures_.push_back({saved.failed_at(), static_cast<telemetry::Outcome>(saved.outcome()), saved.error()});
}

handover::SavedFile::Transfer Transfer::saved() const {
  const MutexLock lock(mutex_);
  const Failure failure = gravest_failure();
  handover::SavedFile::Transfer saved;
  saved.set_writes(action_ == telemetry::Action::kWrite);
  saved.set_path(path_.str());
  saved.set_began(telemetry::in_nanoseconds(began_.time_since_epoch()));
  saved.set_bytes(bytes_.value());
  saved.set_by_rdma(by_rdma_.value());
  saved.set_by_http(by_http_.value());
  saved.set_from_disk_cache(from_disk_cache_.value());
  saved.set_outcome(static_cast<std::uint32_t>(failure.outcome));
  saved.set_failed_at(failure.offset);
  saved.set_error(failure.error);
  return saved;
}

void Transfer::succeeded(ByteRange range, Instant now) {
  bytes_.add(range.length);
  last_activity_.store(now, std::memory_order_relaxed);
  if (!has_failed_.load(std::memory_order_relaxed)) return;
  const MutexLock lock(mutex_);
  std::erase_if(failures_, [&](const Failure& failure) { return range.contains({failure.offset, 1}); });
}

void Transfer::failed(std::uint64_t offset, const Error& cause) {
  const MutexLock lock(mutex_);
  if (failures_.size() >= kMaxFailures) {
    failures_ = {gravest_failure()};
    failures_.front().offset = kNoOffset;
  }
  failures_.push_back({offset, outcome_of(cause.code), cause.message});
  has_failed_ = true;
}

Transfer::Failure Transfer::gravest_failure() const {
  if (failures_.empty()) return {};
  return *std::ranges::max_element(failures_, {}, [](const Failure& failure) { return gravity_of(failure.outcome); });
}

void Transfer::credit(const telemetry::Moved& moved) {
  by_rdma_.add(moved.rdma);
  by_http_.add(moved.http);
  from_disk_cache_.add(moved.disk_cache);
}

telemetry::TransferRecord Transfer::record(Instant end) const {
  const MutexLock lock(mutex_);
  const Failure failure = gravest_failure();
  return {.action = action_,
          .path = path_.str(),
          .bytes = bytes_.value(),
          .moved = {by_rdma_.value(), by_http_.value(), from_disk_cache_.value()},
          .took = end - began_,
          .outcome = failure.outcome,
          .error = failure.error};
}

}  // namespace sw
