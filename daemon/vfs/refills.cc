#include "daemon/vfs/refills.h"

#include <vector>

#include "daemon/vfs/kernel_size.h"

namespace sw {

void Refills::end_drop(ByteRange range, Instant began_at, Instant now) {
  dropping_at_ = now;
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
  if (now > dropping_at_ + KernelSize::kMaxTransitTime) return;
  if (!reads_) reads_ = std::make_unique<Reads>();
  reads_->times.assign(range, now);
  reads_->latest = now;
}

ByteRange Refills::overlap(ByteRange written, Instant arrived_at) const {
  ByteRange found;
  if (!reads_) return found;
  reads_->times.for_each(written, [&](const auto& piece) {
    if (piece.source > arrived_at - KernelSize::kMaxTransitTime) {
      found = ByteRange::between(found.empty() ? piece.range.offset : found.offset, piece.range.end());
    }
    return true;
  });
  return found;
}

}  // namespace sw
