#include "daemon/vfs/transfer.h"

#include "common/seaweed/file_id.h"

namespace sw {
namespace {

ops::Outcome outcome_of(Errc code) {
  if (code == Errc::kInterrupted) return ops::Outcome::kCancelled;
  return code == Errc::kUnavailable || code == Errc::kTimedOut ? ops::Outcome::kExpired : ops::Outcome::kFailed;
}

FilerPath path_in(const std::string& text) {
  auto path = FilerPath::parse(text);
  return path ? *std::move(path) : FilerPath();
}

}  // namespace

Transfer::Transfer(const handover::SavedFile::Transfer& saved)
    : Transfer(saved.writes ? ops::Action::kWrite : ops::Action::kRead, path_in(saved.path),
               Instant(std::chrono::nanoseconds(saved.began))) {
  bytes_.add(saved.bytes);
  credit({saved.by_rdma, saved.by_http, saved.from_disk_cache});
  has_failed_ = saved.outcome != 0;
  if (has_failed_) failure_ = {saved.failed_at, ops::Outcome{saved.outcome}, saved.error};
}

handover::SavedFile::Transfer Transfer::saved() const {
  const std::lock_guard lock(mutex_);
  const Failure failure = failure_.value_or(Failure());
  return {.writes = action_ == ops::Action::kWrite,
          .path = path_.str(),
          .began = ops::in_nanoseconds(began_.time_since_epoch()),
          .bytes = bytes_.value(),
          .by_rdma = by_rdma_.value(),
          .by_http = by_http_.value(),
          .from_disk_cache = from_disk_cache_.value(),
          .outcome = static_cast<std::uint8_t>(failure.outcome),
          .failed_at = failure.offset,
          .error = failure.error};
}

void Transfer::succeeded(ByteRange range, Instant now) {
  bytes_.add(range.length);
  last_activity_.store(now, std::memory_order_relaxed);
  if (!has_failed_.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(mutex_);
  if (failure_ && range.contains({failure_->offset, 1})) failure_.reset();
}

void Transfer::failed(std::uint64_t offset, const Error& cause) {
  const std::lock_guard lock(mutex_);
  failure_ = {offset, outcome_of(cause.code), cause.message};
  has_failed_ = true;
}

void Transfer::credit(const ops::Moved& moved) {
  by_rdma_.add(moved.rdma);
  by_http_.add(moved.http);
  from_disk_cache_.add(moved.disk_cache);
}

ops::TransferRecord Transfer::record(Instant end) const {
  const std::lock_guard lock(mutex_);
  return {.action = action_,
          .path = path_.str(),
          .bytes = bytes_.value(),
          .moved = {by_rdma_.value(), by_http_.value(), from_disk_cache_.value()},
          .took = end - began_,
          .outcome = failure_ ? failure_->outcome : ops::Outcome::kSuccess,
          .error = failure_ ? failure_->error : ""};
}

}  // namespace sw
