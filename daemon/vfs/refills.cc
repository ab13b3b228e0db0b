#include "daemon/vfs/refills.h"

#include <vector>

#include "daemon/vfs/kernel_size.h"

namespace sw {

void Refills::expect_invalidation(Instant now) {
  began_at_ = expected_at_ = now;
}

void Refills::begin_invalidation(Instant now) {
  began_at_ = now;
  ++running_;
}

void Refills::end_invalidation(ByteRange range, Instant began_at, Instant now) {
  --running_;
  confirm_invalidation(range, began_at, now);
}

void Refills::confirm_invalidation(ByteRange range, Instant began_at, Instant now) {
  ended_at_ = now;
  if (!reads_) return;
  std::vector<ByteRange> dropped;
  reads_->times.for_each(range, [&](const auto& piece) {
    if (piece.source < began_at) dropped.push_back(piece.range);
    return true;
  });
  for (const ByteRange part : dropped) reads_->times.erase(part);
}

void Refills::note_read(ByteRange range, Instant now) {
  if (reads_ && now > reads_->latest + 2 * KernelSize::kMaxTransitTime) reads_.reset();
  if (running_ == 0 && now > std::max(expected_at_, ended_at_) + KernelSize::kMaxTransitTime) return;
  if (!reads_) reads_ = std::make_unique<Reads>();
  reads_->times.assign(range, now);
  reads_->latest = now;
}

Refills::Overlap Refills::overlap(ByteRange written, Instant arrived_at) const {
  Overlap found;
  if (!reads_) return found;
  reads_->times.for_each(written, [&](const auto& piece) {
    if (piece.source > arrived_at - KernelSize::kMaxTransitTime) {
      found.range =
          ByteRange::between(found.range.empty() ? piece.range.offset : found.range.offset, piece.range.end());
      found.timeout = piece.source < began_at_ ? kShortTimeout : KernelSize::kMaxTransitTime;
    }
    return true;
  });
  return found;
}

void Refills::note_no_write_under_way() {
  ended_at_ = Instant::min();
  reads_.reset();
}

}  // namespace sw
