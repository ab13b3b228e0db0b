#include "daemon/vfs/locks/range_table.h"

namespace sw {

std::optional<FileLock> RangeTable::obstacle_to(const FileLock& wanted) const {
  for (const FileLock& held : locks_) {
    if (!held.same_owner(wanted) && held.excludes(wanted)) return held;
  }
  return std::nullopt;
}

bool RangeTable::strengthens(const FileLock& wanted) const {
  std::uint64_t covered = 0;
  for (const FileLock& held : locks_) {
    if (held.same_owner(wanted) && held.mode >= wanted.mode) covered += held.range.intersect(wanted.range).length;
  }
  return wanted.mode != LockMode::kNone && covered < wanted.range.length;
}

bool RangeTable::weakens(const FileLock& wanted) const {
  return std::ranges::any_of(locks_, [&](const FileLock& held) {
    return held.same_owner(wanted) && held.mode > wanted.mode && held.range.overlaps(wanted.range);
  });
}

void RangeTable::set(FileLock wanted) {
  const ByteRange asked = wanted.range;
  std::vector<FileLock> kept;
  for (FileLock held : locks_) {
    const ByteRange whole = held.range;
    if (!held.same_owner(wanted) || whole.end() < asked.offset || asked.end() < whole.offset) {
      kept.push_back(held);
    } else if (held.mode == wanted.mode && held.handle == wanted.handle) {
      wanted.range =
          ByteRange::between(std::min(whole.offset, wanted.range.offset), std::max(whole.end(), wanted.range.end()));
    } else {
      for (const ByteRange rest :
           {ByteRange::between(whole.offset, asked.offset), ByteRange::between(asked.end(), whole.end())}) {
        held.range = rest;
        if (!rest.empty()) kept.push_back(held);
      }
    }
  }
  if (wanted.mode != LockMode::kNone) kept.push_back(wanted);
  locks_ = std::move(kept);
}

}  // namespace sw
