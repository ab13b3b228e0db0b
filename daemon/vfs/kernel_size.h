#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "daemon/vfs/types.h"

namespace sw {

// The size that the kernel takes a file to have. It ignores a reply that crosses an invalidation of the file, or
// another reply, and never says so. With too small a size, it ends a read early. With too large a one, it hands out
// zeros, if it also ignores the short read that would show it the end. So every size that it may have kept counts as
// possible until a reply has surely got through, and invalidations are paused to let one through. Not synchronised.
//
//   kOrdinary --(a short read below the largest possible size, or an open that is sent back)--> kPaused
//   kPaused --(that handle is closed and that open has come again, or time passes)--> kOrdinary
class KernelSize {
 public:
  enum class State { kOrdinary, kPaused };

  // The longest that a request or a reply is taken to be on its way between its thread in the kernel and us.
  static constexpr Duration kMaxTransitTime = std::chrono::milliseconds(250);

  // How often those who wait for a pause or an invalidation to end look again.
  static constexpr Duration kPoll = std::chrono::milliseconds(1);

  struct ShortRead {
    HandleId handle{};
    Instant opened_at;
    Instant arrived_at;
    ByteRange wanted;
    std::uint64_t size = 0;  // of the file
  };

  State state(Instant now) const { return pause_ && now < pause_->until ? State::kPaused : State::kOrdinary; }
  std::uint64_t reported() const { return reported_; }
  std::uint64_t largest_possible(Instant now);
  std::uint64_t smallest_possible();

  // What to report in place of the `actual` size, while an open is being repeated and the file has not shrunk. A larger
  // size would have to wait for a drop of the pages, which would then cross it.
  std::optional<std::uint64_t> settled_size(std::uint64_t actual, Instant now);
  void report(std::uint64_t size, Instant now);

  // For what the kernel does without fail, such as a truncate or a write.
  void set(std::uint64_t size);
  void extend_to(std::uint64_t size);

  // A write has reached the page in which the file ends. The kernel asks only once for a page that a write has left
  // incomplete, but can't have done so before this.
  void note_write_to_last_page(Instant now) { last_page_written_at_ = now; }

  // The kernel acts at some time between these two, and usually at once. The first is refused while paused.
  bool begin_invalidation(Instant now);
  void end_invalidation(Instant now);
  bool being_invalidated() const { return invalidations_ > 0; }

  // Whether an invalidation, or a read that was admitted, may have yet to reach the kernel.
  bool replies_may_cross(Instant now) const;

  // For a read that ends below the largest possible size. If not admitted it must fail, once no replies may cross or
  // else after kMaxTransitTime. The kernel then asks for that page once more, which crosses nothing.
  bool admit(const ShortRead& read, Instant now);

  // The kernel has finished all reads of a handle that it closes.
  void note_close(HandleId handle);

  // Around the lookup that the kernel makes for an open that was refused. The pages from before `size` must be gone,
  // and the refusal waits as that of a read does.
  void expect_repeated_open(std::uint64_t size, Instant now);
  void note_repeated_open();

 private:
  struct Pause {
    Instant began;
    Instant until;
    std::uint64_t largest_after = 0;
    std::set<HandleId> readers;
    std::vector<ByteRange> refused;
    std::uint64_t smallest_end = UINT64_MAX;  // of its reads
    Instant beyond_end_at = Instant::min();   // when one that starts after the file's end was admitted
    std::size_t opens = 0;
    std::optional<std::uint64_t> settled_size;
  };

  bool last_report_is_undisturbed() const;
  bool may_have_crossed(const ShortRead& read) const;
  void pause_until(Instant then, Instant now);
  void end_pause_if_due(Instant now);
  void end_pause_if_unused();

  std::uint64_t reported_ = 0;
  std::uint64_t smallest_ = UINT64_MAX;  // the first report makes the kernel's inode
  std::uint64_t largest_ = 0;
  Instant reported_at_ = Instant::min();
  Instant disturbed_at_ = Instant::min();  // by an invalidation, or by the report of a size that was larger
  Instant last_page_written_at_ = Instant::min();
  std::uint32_t invalidations_ = 0;
  std::unique_ptr<Pause> pause_;
};

}  // namespace sw
