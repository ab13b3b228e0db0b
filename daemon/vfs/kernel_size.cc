#include "daemon/vfs/kernel_size.h"

#include <algorithm>

namespace sw {

std::uint64_t KernelSize::largest_possible(Instant now) {
  end_pause_if_due(now);
  return largest_;
}

std::uint64_t KernelSize::smallest_possible() {
  if (last_report_is_undisturbed()) smallest_ = reported_;
  return smallest_;
}

std::optional<std::uint64_t> KernelSize::settled_size(std::uint64_t actual, Instant now) {
  end_pause_if_due(now);
  if (!pause_) return std::nullopt;
  if (actual < pause_->settled_size) pause_->settled_size.reset();
  return pause_->settled_size;
}

void KernelSize::report(std::uint64_t size, Instant now) {
  if (!pause_ && now > reported_at_ + kMaxTransitTime && last_report_is_undisturbed()) largest_ = reported_;
  if (size < reported_) disturbed_at_ = std::max(disturbed_at_, reported_at_);
  reported_ = size;
  reported_at_ = now;
  smallest_ = std::min(smallest_, size);
  largest_ = std::max(largest_, size);
  if (pause_) pause_->largest_after = std::max(pause_->largest_after, size);
}

void KernelSize::set(std::uint64_t size) {
  smallest_ = largest_ = reported_ = size;
  if (!pause_) return;
  pause_->largest_after = size;
  pause_->settled_size.reset();
}

void KernelSize::extend_to(std::uint64_t size) {
  for (std::uint64_t* const known : {&reported_, &smallest_, &largest_}) *known = std::max(*known, size);
  if (!pause_) return;
  pause_->largest_after = std::max(pause_->largest_after, size);
  if (pause_->settled_size) pause_->settled_size = std::max(*pause_->settled_size, size);
}

bool KernelSize::begin_invalidation(Instant now) {
  end_pause_if_due(now);
  if (pause_) return false;
  if (now > reported_at_ + kMaxTransitTime) smallest_ = smallest_possible();
  ++invalidations_;
  disturbed_at_ = now;
  return true;
}

void KernelSize::end_invalidation(Instant now) {
  --invalidations_;
  disturbed_at_ = now;
}

bool KernelSize::replies_may_cross(Instant now) const {
  return being_invalidated() || (pause_ && now < pause_->beyond_end_at + kMaxTransitTime);
}

bool KernelSize::admit(const ShortRead& read, Instant now) {
  end_pause_if_due(now);
  // The kernel takes the file to end where a reply does, and then ignores those that were under way.
  const std::uint64_t end = std::max(read.size, read.wanted.offset);
  if (pause_ && end > read.size && end > pause_->smallest_end) return false;
  // What an earlier read has put right must not prolong the pause.
  if (!pause_ || end < pause_->largest_after) pause_until(now + kMaxTransitTime, now);
  pause_->readers.insert(read.handle);
  pause_->settled_size.reset();
  pause_->smallest_end = std::min(pause_->smallest_end, end);
  // A refused read has kept its pages locked, so whatever asks for one of them was sent after the refusal.
  const bool repeats = std::ranges::any_of(pause_->refused, [&](ByteRange refused) {
    return refused.offset <= read.wanted.offset && read.wanted.offset < refused.end();
  });
  if (!repeats && may_have_crossed(read)) {
    pause_->refused.push_back(read.wanted);
    pause_until(now + 2 * kMaxTransitTime, now);
    return false;
  }
  if (end > read.size) disturbed_at_ = pause_->beyond_end_at = now;
  smallest_ = std::min(smallest_, end);
  // A larger size may still be on its way.
  if (reported_ <= end || reported_at_ < read.arrived_at - kMaxTransitTime) {
    pause_->largest_after = std::min(pause_->largest_after, end);
  }
  return true;
}

void KernelSize::note_close(HandleId handle) {
  if (pause_ && pause_->readers.erase(handle) > 0) end_pause_if_unused();
}

void KernelSize::expect_repeated_open(std::uint64_t size, Instant now) {
  pause_until(now + (being_invalidated() ? 2 : 1) * kMaxTransitTime, now);
  ++pause_->opens;
  if (pause_->readers.empty()) pause_->settled_size = std::max(size, pause_->settled_size.value_or(0));
}

void KernelSize::note_repeated_open() {
  if (!pause_ || pause_->opens == 0) return;
  --pause_->opens;
  if (pause_->settled_size == reported_ && reported_at_ > std::max(disturbed_at_, pause_->began)) {
    smallest_ = pause_->largest_after = reported_;
  }
  end_pause_if_unused();
}

bool KernelSize::last_report_is_undisturbed() const {
  return !being_invalidated() && disturbed_at_ + kMaxTransitTime < reported_at_;
}

bool KernelSize::may_have_crossed(const ShortRead& read) const {
  const Instant disturbed_at = reported_ > read.size ? std::max(disturbed_at_, reported_at_) : disturbed_at_;
  const Instant sent_after =
      read.wanted.offset <= read.size ? std::max(read.opened_at, last_page_written_at_) : read.opened_at;
  return disturbed_at > read.arrived_at - kMaxTransitTime && (being_invalidated() || disturbed_at > sent_after);
}

void KernelSize::pause_until(Instant then, Instant now) {
  end_pause_if_due(now);
  if (!pause_) pause_ = std::make_unique<Pause>(Pause{.began = now, .largest_after = largest_});
  pause_->until = std::max(pause_->until, then);
}

void KernelSize::end_pause_if_due(Instant now) {
  if (!pause_ || state(now) == State::kPaused) return;
  largest_ = pause_->largest_after;
  pause_.reset();
}

void KernelSize::end_pause_if_unused() {
  if (pause_->readers.empty() && pause_->opens == 0) end_pause_if_due(Instant::max());
}

}  // namespace sw
