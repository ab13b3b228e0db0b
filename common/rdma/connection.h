#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/buffer_pool.h"
#include "common/base/clock.h"
#include "common/base/mutex.h"
#include "common/base/result.h"
#include "common/rdma/queue_pair.h"
#include "common/rdma/remote.h"

namespace sw::rdma {

// Lets any number of threads READ over one queue pair. It has no thread: one of the waiting callers polls for all.
// The first failure breaks it for good. Safe from any thread.
class Connection {
 public:
  // A longer read is posted as several, so that a link carries the next while the last is acknowledged.
  static constexpr std::uint64_t kMaxSliceLength = kMiB;

  // Waiting behind READs that are completing is no fault, so a timeout counts from the latest completion. In all, a
  // read may take this many timeouts.
  static constexpr int kMaxTimeoutsInQueue = 4;

  explicit Connection(std::unique_ptr<QueuePair> queue_pair);

  // Fills the start of `destination`, which lies in the read buffer, from `source`. Errors:
  //   kInterrupted  the connection broke for another reason, which fault() gives: the read may be tried elsewhere
  //   kBusy         the queue had no room in time; the connection is unharmed
  //   others        this read broke the connection: kDenied for a remote access error, kTimedOut...
  // If the device may still write to the buffer, the connection keeps it until it can't, and leaves `destination`
  // empty.
  Status read(const RemoteRange& source, Buffer& destination, Duration timeout);

  // What broke the connection, if anything has; kUnavailable if the peer ended it. Does not wait.
  std::optional<Error> fault();

  // How many reads are under way.
  std::size_t load() const { return load_.load(std::memory_order_relaxed); }

  std::string description() const { return queue_pair_->description(); }

 private:
  struct Transfer {
    std::size_t posted = 0;  // slices whose completions have not been polled
    bool needs_room = false;
    bool flushed = false;
    std::optional<Error> own_fault;
    std::optional<Buffer> quarantined;    // set once its caller has left
    std::shared_ptr<const void> session;  // likewise
    std::condition_variable wake;
  };
  using Transfers = std::map<std::uint64_t, Transfer>;

  Transfers::iterator begin_transfer() SW_REQUIRES(mutex_);
  std::uint64_t post_slices(Transfers::iterator transfer, const RemoteRange& source, std::byte* destination)
      SW_REQUIRES(mutex_);
  void poll_or_wait(MutexLock& lock, Transfer& transfer, Instant deadline) SW_REQUIRES(mutex_);
  void record(const Completion& completion) SW_REQUIRES(mutex_);
  void notice_disconnect() SW_REQUIRES(mutex_);
  void break_with(const Error& cause) SW_REQUIRES(mutex_);
  void hand_over_polling() SW_REQUIRES(mutex_);

  std::atomic<std::size_t> load_ = 0;

  Mutex mutex_;
  Transfers transfers_ SW_GUARDED_BY(mutex_);
  // Of reads that succeeded, so that later ones allocate nothing.
  std::vector<Transfers::node_type> spare_ SW_GUARDED_BY(mutex_);
  std::uint64_t next_id_ SW_GUARDED_BY(mutex_) = 1;
  std::size_t posted_ SW_GUARDED_BY(mutex_) = 0;
  bool polling_ SW_GUARDED_BY(mutex_) = false;
  Instant last_progress_ SW_GUARDED_BY(mutex_);
  std::optional<Error> fault_ SW_GUARDED_BY(mutex_);

  // Last, so that it is destroyed before quarantined buffers return to their pool.
  const std::unique_ptr<QueuePair> queue_pair_;
};

}  // namespace sw::rdma
