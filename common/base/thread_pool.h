#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "common/base/mutex.h"

namespace sw {

// Runs tasks in order of arrival on up to `max_threads` threads. The first starts at once, so that work goes on even
// if the system refuses the others, which start as needed. Safe from any thread.
class ThreadPool {
 public:
  using Task = std::function<void()>;

  ThreadPool(std::string name, std::size_t max_threads);

  // Fires the interrupt of running tasks (see interrupt.h), and runs the queued ones with it fired.
  ~ThreadPool();

  void submit(Task task);

 private:
  void work(const std::stop_token& stop);

  const std::string name_;
  const std::size_t max_threads_;
  std::stop_source stop_;

  Mutex mutex_;
  std::condition_variable wake_;
  std::deque<Task> queue_ SW_GUARDED_BY(mutex_);
  std::size_t idle_ SW_GUARDED_BY(mutex_) = 0;
  std::vector<std::thread> threads_ SW_GUARDED_BY(mutex_);
};

// Names the calling thread for ps, top and debuggers; at most 15 bytes are kept.
void name_this_thread(const std::string& name);

}  // namespace sw
