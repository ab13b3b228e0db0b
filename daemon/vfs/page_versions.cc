#include "daemon/vfs/page_versions.h"

#include <algorithm>

namespace sw {
namespace {

// Before Linux 6.16, a page can be dropped while a copy of it is still on its way to us. So what is known of dropped
// pages is kept until there have been this many further changes, or reads and writes.
constexpr std::uint64_t kKeptEpochs = 32;
constexpr std::size_t kMaxCuts = 16'384;

}  // namespace

void PageVersions::outdate(const Version& previous, PageEpoch epoch) {
  if (raw(epoch) > kKeptEpochs) forget_up_to(std::min(dropped_, PageEpoch{raw(epoch) - kKeptEpochs}));
  std::vector<ByteRange> gaps;
  std::uint64_t at = 0;
  lagging_.for_each(kEveryByte, [&](const auto& piece) {
    gaps.push_back(ByteRange::between(std::exchange(at, piece.range.end()), piece.range.offset));
    return true;
  });
  gaps.push_back(ByteRange::between(at, kEveryByte.end()));
  for (const ByteRange gap : gaps) lagging_.assign(gap, {previous, epoch});
}

void PageVersions::make_current(ByteRange range) {
  if (empty()) return;
  lagging_.erase(range);
  if (++cuts_ < kMaxCuts) return;
  cuts_ = 0;
  forget_up_to(dropped_);
}

bool PageVersions::commit(const Writes& writes, const Version& current, PageEpoch epoch) {
  for (const Chunk& chunk : writes.chunks) make_current(chunk.range);
  Version written;
  writes.bases.for_each(kEveryByte, [&](const Bases::Piece& piece) {
    if (piece.source == current) return true;
    if (!written) written = std::make_shared<const Content>(writes.as_content());
    lagging_.assign(piece.range, {written, epoch});
    return true;
  });
  return written != nullptr;
}

void PageVersions::note_misplaced(const Writes& writes, PageEpoch epoch) {
  const auto written = std::make_shared<const Content>(writes.as_content());
  for (const Chunk& chunk : writes.chunks) lagging_.assign(chunk.range, {written, epoch});
}

void PageVersions::dropped(PageEpoch epoch) {
  dropped_ = std::max(dropped_, epoch);
}

Bases PageVersions::bases(ByteRange range, const Version& current) const {
  Bases found;
  if (current) found.assign(range, current);
  lagging_.for_each(range, [&](const auto& piece) {
    found.erase(piece.range);
    if (piece.source.version) found.assign(piece.range, piece.source.version);
    return true;
  });
  return found;
}

void PageVersions::forget_up_to(PageEpoch epoch) {
  std::vector<ByteRange> old;
  lagging_.for_each(kEveryByte, [&](const auto& piece) {
    if (piece.source.since <= epoch) old.push_back(piece.range);
    return true;
  });
  for (const ByteRange range : old) lagging_.erase(range);
}

}  // namespace sw
