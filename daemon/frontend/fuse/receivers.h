#pragma once

#include <fuse_lowlevel.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/mapping.h"
#include "common/base/mutex.h"
#include "common/base/spin.h"
#include "daemon/frontend/fuse/late_changes.h"
#include "daemon/frontend/fuse/synced_appends.h"

namespace sw::fuse {

struct Context;

// The threads that take requests from the kernel. Each serves the request that it read, since handing it over costs
// as much as an RDMA READ. One is always left reading, so that interrupts arrive whatever the others wait for; past
// the limit on threads, ours or the system's, it parks requests for them. Short of that, they share no lock.
//
// A write's bytes wait with it, and the kernel hands requests over only whole and in order. So once waiting writes hold
// their share of the memory, no request is read until one of them ends.
//
// This replaces libfuse's loop, which drops a request that it reads after being told to exit.
class Receivers {
 public:
  // `on_init` is called once the kernel's INIT is answered, and `on_gone` when the mount has been removed. `unanswered`
  // holds requests that an earlier daemon has read.
  Receivers(fuse_session* session, Context& context, std::uint64_t memory_budget,
            const std::vector<std::string>& unanswered, std::function<void()> on_init, std::function<void()> on_gone);

  // Every request that was read is answered first; after two minutes, none waits for the cluster any longer.
  ~Receivers();

  // From now on no request waits for the cluster.
  void interrupt_all();

 private:
  // Of the request that a receiver serves. Times are counted by the watcher.
  struct Progress {
    std::uint32_t opcode = 0;
    pid_t caller = 0;
    LateChanges::Reach reach;
    bool must_not_be_repeated = false;  // so only a fatal signal interrupts it
    Duration age{};
    Duration ignored_for{};                   // its interrupt
    std::optional<LateChanges::Number> late;  // once it has been answered on its behalf
  };

  struct Receiver {
    std::thread thread;
    bool finished = false;  // under the common mutex

    Mutex mutex;
    std::uint64_t request SW_GUARDED_BY(mutex) = 0;  // the one being served, or 0
    Progress progress SW_GUARDED_BY(mutex);
    std::stop_source interrupt SW_GUARDED_BY(mutex);
  };
  using Request = std::vector<std::byte>;

  void receive(Receiver& self, const Mapping& buffer);
  bool holds_too_much() const { return held_bytes_ > max_held_bytes_; }
  void expect_request();
  void dispatch(Receiver& self, MutableBytes request);
  void serve_parked(Receiver& self);
  bool admit();
  void park(Bytes request);
  std::optional<Request> unpark();
  void serve_admitted(Receiver& self, MutableBytes request);
  std::stop_token take_up(Receiver& self, Bytes request, const LateChanges::Reach& reach);
  void put_down(Receiver& self);
  bool answer_interrupted(std::uint64_t request);
  bool retire(Receiver& self);
  void watch_interrupts(const std::stop_token& stop);

  bool add_receiver() SW_REQUIRES(mutex_);
  void interrupt(Receiver& server) SW_REQUIRES(mutex_, server.mutex);
  void free_caller_of(Receiver& server) SW_REQUIRES(mutex_);
  bool deliver_interrupt(std::uint64_t request, Duration age) SW_REQUIRES(mutex_);

  fuse_session* const session_;
  Context& context_;
  const std::size_t max_serving_;
  const std::uint64_t max_held_bytes_;
  const std::function<void()> on_init_;
  const std::function<void()> on_gone_;

  std::atomic<std::size_t> reading_ = 0;
  std::atomic<std::size_t> serving_ = 0;
  std::atomic<std::uint64_t> held_bytes_ = 0;  // by large requests that are served or parked
  std::atomic<bool> any_parked_ = false;
  std::atomic<bool> interrupt_all_ = false;
  std::atomic<bool> stopping_ = false;
  Spinner spinner_{std::chrono::microseconds(80)};
  LateChanges late_changes_;
  SyncedAppends synced_appends_;

  Mutex mutex_;  // before any receiver's
  std::condition_variable_any changed_;
  std::list<Receiver> receivers_ SW_GUARDED_BY(mutex_);
  std::deque<Request> parked_ SW_GUARDED_BY(mutex_);
  std::map<std::uint64_t, Duration> interrupts_ SW_GUARDED_BY(mutex_);  // by request: how long it has been watched
  std::map<pid_t, Duration> leaving_
      SW_GUARDED_BY(mutex_);  // threads that were just asked to end, and for how long that counts

  std::jthread watcher_;
};

}  // namespace sw::fuse
