#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "common/base/mutex.h"
#include "common/counters/counter.h"
#include "common/counters/records.h"
#include "daemon/filer/path.h"
#include "daemon/handover/saved_state.h"

namespace sw {

// What one open file has read, or written, from its first byte on. Safe from any thread.
class Transfer {
 public:
  Transfer(ops::Action action, FilerPath path, Instant began)
      : action_(action), path_(std::move(path)), began_(began) {}
  explicit Transfer(const handover::SavedFile::Transfer& saved);

  handover::SavedFile::Transfer saved() const;

  ops::Action action() const { return action_; }
  const FilerPath& path() const { return path_; }
  std::uint64_t bytes() const { return bytes_.value(); }
  Instant last_activity() const { return last_activity_; }

  // This makes up for earlier failures at offsets in `range`.
  void succeeded(ByteRange range, Instant now);
  void failed(std::uint64_t offset, const Error& cause);

  void credit(const ops::Moved& moved);

  // For uploads, which end on other threads.
  ops::Counter& by_http() { return by_http_; }

  // Without the bucket, the user and the time of day.
  ops::TransferRecord record(Instant end) const;

 private:
  struct Failure {
    std::uint64_t offset = 0;
    ops::Outcome outcome{};
    std::string error;
  };

  Failure gravest_failure() const SW_REQUIRES(mutex_);  // a success if there is none

  const ops::Action action_;
  const FilerPath path_;
  const Instant began_;
  std::atomic<Instant> last_activity_ = began_;
  ops::Counter bytes_;
  ops::Counter by_rdma_;
  ops::Counter by_http_;
  ops::Counter from_disk_cache_;

  std::atomic<bool> has_failed_ = false;
  mutable Mutex mutex_;
  std::vector<Failure> failures_ SW_GUARDED_BY(mutex_);  // that nothing has made up for
};

}  // namespace sw
