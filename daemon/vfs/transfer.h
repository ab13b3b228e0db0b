#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "client/meta/path.h"
#include "common/base/mutex.h"
#include "common/telemetry/counter.h"
#include "common/telemetry/records.h"
#include "daemon/handover/saved_state.h"

namespace sw {

// What one open file has read, or written, from its first byte on. Safe from any thread.
class Transfer {
 public:
  Transfer(telemetry::Action action, FilerPath path, Instant began)
      : action_(action), path_(std::move(path)), began_(began) {}
  explicit Transfer(const handover::SavedFile::Transfer& saved);

  handover::SavedFile::Transfer saved() const;

  telemetry::Action action() const { return action_; }
  const FilerPath& path() const { return path_; }
  std::uint64_t bytes() const { return bytes_.value(); }
  Instant last_activity() const { return last_activity_; }

  // This makes up for earlier failures at offsets in `range`.
  void succeeded(ByteRange range, Instant now);
  void failed(std::uint64_t offset, const Error& cause);

  void credit(const telemetry::Moved& moved);

  // For uploads, which end on other threads.
  telemetry::Counter& by_http() { return by_http_; }

  // Without the bucket, the user and the time of day.
  telemetry::TransferRecord record(Instant end) const;

 private:
  struct Failure {
    std::uint64_t offset = 0;
    telemetry::Outcome outcome{};
    std::string error;
  };

  Failure gravest_failure() const SW_REQUIRES(mutex_);  // a success if there is none

  const telemetry::Action action_;
  const FilerPath path_;
  const Instant began_;
  std::atomic<Instant> last_activity_ = began_;
  telemetry::Counter bytes_;
  telemetry::Counter by_rdma_;
  telemetry::Counter by_http_;
  telemetry::Counter from_disk_cache_;

  std::atomic<bool> has_failed_ = false;
  mutable Mutex mutex_;
  std::vector<Failure> failures_ SW_GUARDED_BY(mutex_);  // that nothing has made up for
};

}  // namespace sw
