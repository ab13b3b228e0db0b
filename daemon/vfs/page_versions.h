#pragma once

#include "client/file/writes.h"
#include "daemon/vfs/types.h"

namespace sw {

// Knows which version of a file each byte of the kernel's pages has come from, so that a mapped page can be given its
// base. It records only the bytes that may lag behind the file as we know it, so it is empty on a host that is alone.
// Not synchronised.
class PageVersions {
 public:
  using Version = std::shared_ptr<const Content>;

  bool empty() const { return lagging_.empty(); }

  // Another client's change has replaced `previous`, and has begun `epoch`. Null if we did not have its chunk list.
  void outdate(const Version& previous, PageEpoch epoch);

  // The kernel has read these bytes anew, or has changed them itself.
  void make_current(ByteRange range);

  // The writes have been committed on top of `current`. True if the file may now differ from the pages that they came
  // from; `epoch` then begins.
  bool commit(const Writes& writes, const Version& current, PageEpoch epoch);

  // The pages have these writes where the file does not, until they are dropped for `epoch`.
  void note_misplaced(const Writes& writes, PageEpoch epoch);

  // The kernel has dropped the pages that it had when `epoch` began.
  void dropped(PageEpoch epoch);

  Bases bases(ByteRange range, const Version& current) const;

 private:
  struct Lag {
    Version version;
    PageEpoch since{};
  };

  void forget_up_to(PageEpoch epoch);

  IntervalMap<Lag> lagging_;
  PageEpoch dropped_{};
  std::size_t cuts_ = 0;
};

}  // namespace sw
