#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "common/base/bytes.h"
#include "daemon/vfs/types.h"

namespace sw {

// A lock "to the end of the file" ends here.
inline constexpr ByteRange kWholeFile{0, std::uint64_t{1} << 63};

// As on a local disk, locks of different families never meet.
enum class LockFamily : std::uint8_t { kFcntl, kFlock };

// From the weakest to the strongest.
enum class LockMode : std::uint8_t { kNone, kShared, kExclusive };

// A process or an open file. It means nothing outside its mount.
enum class LockOwner : std::uint64_t {};

struct FileLock {
  LockFamily family = LockFamily::kFcntl;
  LockMode mode = LockMode::kNone;
  ByteRange range = kWholeFile;
  LockOwner owner{};
  HandleId handle{};  // what it was taken through
  pid_t process = 0;  // 0 on another mount

  bool same_owner(const FileLock& other) const { return family == other.family && owner == other.owner; }

  // Whether two different owners can't have both.
  bool excludes(const FileLock& other) const {
    return family == other.family && range.overlaps(other.range) && std::min(mode, other.mode) != LockMode::kNone &&
           std::max(mode, other.mode) == LockMode::kExclusive;
  }
};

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
