#include "client/file/read_ahead.h"

#include <algorithm>

namespace sw {
namespace {

// What a reader that starts in mid-file must do before it is believed. One large random read arrives as two requests.
constexpr std::uint64_t kConvincingReads = 3;
constexpr std::uint64_t kConvincingBytes = 128 * kKiB;

// The kernel's requests reach our threads out of order, so a stream may jump by this much.
constexpr std::uint64_t kWidestJump = 8 * kMiB;

// A random reader's cursors go first, unless a stream has been idle for this many reads.
constexpr std::uint64_t kStreamHeadStart = 1024;

}  // namespace

bool ReadAhead::Cursor::continues_with(ByteRange read) const {
  if (reads == 0) return false;
  const std::uint64_t slack = std::min(kWidestJump, window > 0 ? 2 * (streak + read.length) : read.length);
  return read.offset <= next + slack && read.end() + slack >= next;
}

ReadAhead::Advice ReadAhead::on_read(ByteRange read) {
  auto* cursor = std::ranges::find_if(cursors_, [&](const Cursor& known) { return known.continues_with(read); });
  if (cursor == cursors_.end()) {
    cursor = std::ranges::min_element(
        cursors_, {}, [](const Cursor& known) { return known.last_used + (known.window > 0 ? kStreamHeadStart : 0); });
    *cursor = {.next = read.offset};
  } else if (read.end() + std::max(read.length, cursor->streak / 2) < cursor->next) {
    cursor->advised = cursor->next = read.offset;  // it has gone back, and what was fetched has been used up
  }
  if (read.end() > cursor->next) {
    cursor->streak += std::min(read.length, read.end() - cursor->next);
    cursor->next = read.end();
  }
  cursor->last_used = ++tick_;
  ++cursor->reads;

  const bool convincing = cursor->reads >= kConvincingReads && cursor->streak >= kConvincingBytes;
  if (cursor->window == 0 && (read.offset == 0 || convincing)) cursor->window = std::min(kFirstWindow, max_window_);
  Advice advice{.streaming = cursor->window > 0, .cursor = static_cast<std::size_t>(cursor - cursors_.begin())};
  // A look at a file's header gets its first needle and no more.
  if (advice.streaming && cursor->streak >= kConvincingBytes) {
    advice.ahead = ByteRange::between(std::max(cursor->advised, cursor->next), cursor->next + cursor->window);
    cursor->advised = std::max(cursor->advised, advice.ahead.end());
  }
  return advice;
}

void ReadAhead::on_stall(const Advice& advice) {
  Cursor& cursor = cursors_.at(advice.cursor);
  // Never far more than has been read, in case the reader stops.
  if (cursor.window <= 2 * cursor.streak) cursor.window = std::min(cursor.window * 2, max_window_);
}

void ReadAhead::on_shortfall(const Advice& advice, std::uint64_t reached, bool out_of_memory) {
  Cursor& cursor = cursors_.at(advice.cursor);
  cursor.advised = std::min(cursor.advised, reached);
  if (out_of_memory && cursor.window >= 2 * kFirstWindow) cursor.window /= 2;
}

}  // namespace sw
