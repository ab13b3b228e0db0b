#pragma once

#include <optional>
#include <vector>

#include "daemon/vfs/types.h"

namespace sw {

// One mount's locks on one file, by the rules of POSIX. Not synchronised.
class RangeTable {
 public:
  // An owner's locks never overlap. Neighbours of one mode that came through one handle are one lock.
  const std::vector<FileLock>& locks() const { return locks_; }

  // Another owner's lock that is in the way.
  std::optional<FileLock> obstacle_to(const FileLock& wanted) const;

  // Whether set() would give the owner more of some byte, and whether less. Both can be so.
  bool strengthens(const FileLock& wanted) const;
  bool weakens(const FileLock& wanted) const;

  // Replaces what the owner has of the range, whatever others have. kNone unlocks.
  void set(FileLock wanted);

  template <typename Predicate>
  void remove_if(const Predicate& matches) {
    std::erase_if(locks_, matches);
  }

 private:
  std::vector<FileLock> locks_;
};

}  // namespace sw
