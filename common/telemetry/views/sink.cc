#include "common/telemetry/views/sink.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"
#include "common/base/start_thread.h"
#include "common/base/thread_pool.h"

namespace sw::telemetry {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBetweenWarnings = 1min;

// Waking the thread for each message would cost a small file's reader more than the message does.
constexpr Duration kGathering = 20ms;

}  // namespace

Sink::Sink(std::string name, Duration timeout, Deliver deliver)
    : name_(std::move(name)),
      timeout_(timeout),
      deliver_(std::move(deliver)),
      thread_(start_thread<std::jthread>([this](const std::stop_token& stop) { work(stop); })) {}

void Sink::send(std::string message) {
  const MutexLock lock(mutex_);
  if (waiting_bytes_ >= kMaxWaitingBytes) return drop(1, "it does not keep up");
  waiting_bytes_ += message.size();
  waiting_.push_back(std::move(message));
  if (waiting_.size() == 1) changed_.notify_all();
}

void Sink::close(Instant give_up) {
  MutexLock lock(mutex_);
  changed_.wait_until(lock, give_up, [&]() SW_REQUIRES(mutex_) { return waiting_.empty(); });
  lock.unlock();
  thread_ = {};
}

void Sink::work(const std::stop_token& stop) {
  name_this_thread("sink");
  const InterruptScope scope(stop);
  MutexLock lock(mutex_);
  while (changed_.wait(lock, stop, [&]() SW_REQUIRES(mutex_) { return !waiting_.empty(); })) {
    changed_.wait_for(lock, stop, kGathering, [] { return false; });
    while (!waiting_.empty()) {
      const std::string& message = waiting_.front();
      lock.unlock();
      const Status delivered = stop.stop_requested()
                                   ? interrupted_error()
                                   : retry_unavailable(system_clock(), timeout_, [&] { return deliver_(message); });
      lock.lock();
      const bool give_up_now = !delivered && stop.stop_requested();
      const std::size_t count = give_up_now ? waiting_.size() : 1;
      if (give_up_now) quiet_until_ = {};
      if (delivered) sent_.add();
      if (!delivered) drop(count, give_up_now ? "the daemon is stopping" : delivered.error().message);
      waiting_bytes_ -= give_up_now ? waiting_bytes_ : message.size();
      waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<std::ptrdiff_t>(count));
    }
    changed_.notify_all();
  }
}

void Sink::drop(std::size_t count, std::string_view why) {
  dropped_.add(count);
  const Instant now = system_clock().now();
  if (now < quiet_until_) return;
  quiet_until_ = now + kBetweenWarnings;
  log::warning("dropping records for the {}, {} so far: {}", name_, dropped(), why);
}

}  // namespace sw::telemetry
