#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>
#include <list>
#include <optional>

#include "common/base/mutex.h"
#include "common/base/thread_pool.h"
#include "daemon/frontend/kmod/device.h"
#include "daemon/handover/saved_state.h"

namespace sw::kmod {

// Reads requests and serves each on the thread that read it. One thread reads at a time, because the module wakes
// every reader for every request, and so that requests are seen in the order in which they were made.
//
// The module gives up on a request after 30 s without telling us. So each is interrupted before that, and failed if it
// goes on regardless. Changes to one file wait for the earlier ones, so a late write can't land on top of a newer one.
class Receivers {
 public:
  // `buffer` holds the request's message, and takes the answer's. It is called on many threads at once.
  using Serve = std::function<Answer(const Request& request, MutableBytes buffer)>;

  Receivers(const Device& device, const Clock& clock, handover::StateStore& store, Serve serve,
            std::function<void()> on_gone);

  // Stops reading, and gives what has been read a moment to finish.
  ~Receivers();

  // The same, with that much time.
  void finish(Duration timeout);

 private:
  struct Active {
    const Request* request;
    Instant deadline;
    std::stop_source interrupt;
    bool answered = false;
    handover::Slot slot;  // so that after a crash, the next daemon can fail it
  };

  void receive();
  std::optional<Request> next_request(MutableBytes buffer);
  void refuse(Bytes message, const Error& cause);
  bool must_wait(std::list<Active>::const_iterator self) const SW_REQUIRES(mutex_);
  void enforce_deadlines(const std::stop_token& stop);

  const Device& device_;
  const Clock& clock_;
  handover::StateStore& store_;
  const Serve serve_;
  const std::function<void()> on_gone_;
  bool padding_reported_ = false;  // only the reader's

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::condition_variable_any woken_;
  std::list<Active> active_ SW_GUARDED_BY(mutex_);  // oldest first
  std::optional<pthread_t> reader_ SW_GUARDED_BY(mutex_);
  bool timing_ SW_GUARDED_BY(mutex_) = false;
  bool stopping_ SW_GUARDED_BY(mutex_) = false;

  std::jthread timer_;
  ThreadPool threads_;
};

}  // namespace sw::kmod
