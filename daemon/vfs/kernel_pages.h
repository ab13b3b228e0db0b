#pragma once

#include <memory>

#include "client/file/file_writer.h"
#include "daemon/vfs/page_versions.h"

namespace sw {

// What the kernel may have cached of a file. Each change to its bytes that the kernel has not seen happen begins an
// epoch, and a drop of the pages counts only for the epoch in which it began. Not synchronised.
//
//   kCurrent --(invalidate)--> kStale --(dropped, in the latest epoch)--> kCurrent
class KernelPages {
 public:
  enum class State { kCurrent, kStale };
  using Version = PageVersions::Version;

  State state() const { return dropped_in_ == epoch_ ? State::kCurrent : State::kStale; }
  PageEpoch epoch() const { return epoch_; }

  void invalidate() { epoch_ = next_epoch(); }

  // The same, because another client has replaced `previous`.
  void invalidate(const Version& previous) {
    invalidate();
    if (versions_) versions_->outdate(previous, epoch_);
  }

  void dropped(PageEpoch in) { dropped_in_ = std::max(dropped_in_, in); }

  // While pages can be changed through a mapping, this knows which version each has come from. Otherwise it is null.
  PageVersions* versions() const { return versions_.get(); }
  void start_tracking() {
    if (!versions_) versions_ = std::make_unique<PageVersions>();
  }
  void stop_tracking() { versions_.reset(); }

  // Writes have been committed on top of `current`. True if that has made the pages stale, because another client's
  // bytes were merged into them.
  bool commit(const FileWriter& writer, const Version& current) {
    if (!versions_ || (versions_->empty() && !writer.has_bases())) return false;
    if (!versions_->commit(writer.drained(), current, next_epoch())) return false;
    invalidate();
    return true;
  }

  // Appends have been committed to `current`, but not where the kernel has them.
  void commit_elsewhere(const FileWriter& writer, const Version& current) {
    invalidate(current);
    if (versions_) versions_->note_misplaced(writer.drained(), epoch_);
  }

 private:
  PageEpoch next_epoch() const { return PageEpoch{raw(epoch_) + 1}; }

  PageEpoch epoch_{};
  PageEpoch dropped_in_{};
  std::unique_ptr<PageVersions> versions_;
};

}  // namespace sw
