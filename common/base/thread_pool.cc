#include "common/base/thread_pool.h"

#include <pthread.h>

#include <utility>

#include "common/base/interrupt.h"
#include "common/base/start_thread.h"

namespace sw {

ThreadPool::ThreadPool(std::string name, std::size_t max_threads) : name_(std::move(name)), max_threads_(max_threads) {
  const MutexLock lock(mutex_);
  threads_.push_back(start_thread([this] { work(stop_.get_token()); }));
  ++idle_;
}

ThreadPool::~ThreadPool() {
  stop_.request_stop();
  // Once the lock has been ours, every worker has seen the stop or is waiting, and threads_ no longer grows.
  {
    const MutexLock lock(mutex_);
  }
  wake_.notify_all();
  for (auto& thread : threads_) thread.join();
}

void ThreadPool::submit(Task task) {
  {
    const MutexLock lock(mutex_);
    queue_.push_back(std::move(task));
    if (queue_.size() > idle_ && threads_.size() < max_threads_ && !stop_.stop_requested()) {
      if (auto thread = try_start_thread([this] { work(stop_.get_token()); })) {
        threads_.push_back(*std::move(thread));
        ++idle_;
      }
    }
  }
  wake_.notify_one();
}

void ThreadPool::work(const std::stop_token& stop) {
  name_this_thread(name_);
  const InterruptScope scope(stop);
  MutexLock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&]() SW_REQUIRES(mutex_) { return !queue_.empty() || stop.stop_requested(); });
    --idle_;
    if (queue_.empty()) return;
    Task task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    ++idle_;
  }
}

void name_this_thread(const std::string& name) {
  ::pthread_setname_np(::pthread_self(), name.substr(0, 15).c_str());
}

}  // namespace sw
