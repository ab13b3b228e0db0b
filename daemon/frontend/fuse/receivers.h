#pragma once

#include <fuse_lowlevel.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/clock.h"

namespace sw::fuse {

// The threads that take requests from the kernel. Each serves the request that it read, since handing it over costs
// as much as an RDMA READ. One is always left reading, so that interrupts arrive whatever the others wait for; past
// the limit on threads, it parks requests for them.
//
// This replaces libfuse's loop, which drops a request that it reads after being told to exit.
class Receivers {
 public:
  // `on_init` is called once the kernel's INIT is answered, and `on_gone` when the mount has been removed.
  Receivers(fuse_session* session, std::function<void()> on_init, std::function<void()> on_gone);

  // Every request that was read is answered first.
  ~Receivers();

  // From now on no request waits for the cluster.
  void interrupt_all();

 private:
  struct Receiver {
    std::thread thread;
    bool finished = false;
    std::uint64_t request = 0;  // the one being served, or 0
    pid_t caller = 0;
    std::stop_source interrupt;
  };
  using Request = std::vector<std::byte>;

  void receive(Receiver& self);
  bool dispatch(Receiver& self, MutableBytes request);
  void serve(std::unique_lock<std::mutex>& lock, Receiver& self, MutableBytes request);
  void watch_interrupts(const std::stop_token& stop);

  // These need the mutex.
  void add_receiver();
  bool deliver_interrupt(std::uint64_t request, Duration age);

  fuse_session* const session_;
  const std::function<void()> on_init_;
  const std::function<void()> on_gone_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Receiver> receivers_;
  std::size_t reading_ = 0;
  std::size_t serving_ = 0;
  std::deque<Request> parked_;
  std::map<std::uint64_t, Duration> interrupts_;  // by request: how long it has been watched
  bool interrupt_all_ = false;
  bool stopping_ = false;

  std::jthread watcher_;
};

}  // namespace sw::fuse
