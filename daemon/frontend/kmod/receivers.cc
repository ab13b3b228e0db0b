#include "daemon/frontend/kmod/receivers.h"

#include <cstring>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/start_thread.h"
#include "daemon/frontend/request_buffer.h"
#include "daemon/frontend/wake.h"

namespace sw::kmod {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxServing = 256;
constexpr std::uint64_t kReadWindow = 4 * kMiB;
constexpr Duration kDeadline = 24s;
constexpr Duration kLastChance = 1500ms;

bool is_ordered(const Request& request) {
  using enum Operation;
  const Operation operation = request.operation;
  return operation == kWrite || operation == kSetattr || operation == kFlush || operation == kRelease;
}

// The module sends a window as several reads at once, and only the one at 0 shows that a stream begins.
bool opens_stream(const Request& request) {
  return request.operation == Operation::kRead && request.offset == 0;
}

bool must_follow(const Request& later, const Request& earlier) {
  const bool in_first_window = later.operation == Operation::kRead && later.offset > 0 && later.offset < kReadWindow;
  const bool related = (is_ordered(later) && is_ordered(earlier)) || (in_first_window && opens_stream(earlier));
  return related && later.path == earlier.path;
}

}  // namespace

Receivers::Receivers(const Device& device, const Clock& clock, handover::StateStore& store, Serve serve,
                     std::function<void()> on_gone)
    : device_(device),
      clock_(clock),
      store_(store),
      serve_(std::move(serve)),
      on_gone_(std::move(on_gone)),
      timer_(start_thread<std::jthread>([this](const std::stop_token& stop) { enforce_deadlines(stop); })),
      threads_("module", kMaxServing) {
  allow_waking_readers();
  threads_.submit([this] { receive(); });
}

Receivers::~Receivers() {
  finish(kLastChance);
}

void Receivers::finish(Duration timeout) {
  const Instant last_chance = clock_.now() + timeout;
  MutexLock lock(mutex_);
  stopping_ = true;
  while (reader_ || !active_.empty()) {
    if (reader_) wake_reader(*reader_);
    if (clock_.now() > last_chance) {
      for (Active& active : active_) active.interrupt.request_stop();
    }
    changed_.wait_for(lock, 5ms);
  }
}

void Receivers::receive() {
  thread_local const Mapping buffer = request_buffer(kMaxMessageSize);
  MutexLock lock(mutex_);
  std::optional<Request> request;
  while (!request) {
    if (stopping_) return;
    reader_ = ::pthread_self();
    lock.unlock();
    request = next_request(buffer.bytes());
    lock.lock();
    reader_.reset();
  }
  const auto self = active_.insert(active_.end(), {&*request, clock_.now() + kDeadline});
  self->slot = handover::Slot(&store_);
  save(self->slot, request->tag, handover::SavedRequest{});
  if (!timing_) woken_.notify_one();
  if (!stopping_) threads_.submit([this] { receive(); });
  changed_.wait(lock, [&]() SW_REQUIRES(mutex_) { return !must_wait(self); });
  lock.unlock();
  const Answer answer = [&] {
    const InterruptScope scope(self->interrupt.get_token());
    return serve_(*request, buffer.bytes());
  }();
  lock.lock();
  const bool in_time = !std::exchange(self->answered, true);
  self->slot.clear();
  lock.unlock();
  if (!(in_time && device_.send(answer.message)) && answer.undo) answer.undo();
  lock.lock();
  active_.erase(self);
  if (is_ordered(*request) || opens_stream(*request)) changed_.notify_all();
}

std::optional<Request> Receivers::next_request(MutableBytes buffer) {
  const auto message = device_.receive(buffer);
  if (message.failed_with(Errc::kInterrupted)) return std::nullopt;
  if (!message) {
    log::error("{}", message.error().message);
    on_gone_();
    const MutexLock lock(mutex_);
    stopping_ = true;
    return std::nullopt;
  }
  auto request = Request::parse(*message);
  if (!request) {
    refuse(*message, request.error());
    return std::nullopt;
  }
  if (request->padding != 0 && !std::exchange(padding_reported_, true)) {
    log::error("the module uses fields that were padding in 0.1.4, and may be misunderstood; use that version or FUSE");
  }
  return *std::move(request);
}

void Receivers::refuse(Bytes message, const Error& cause) {
  log::error("the module does not speak the protocol of 0.1.4: {}; use that version or FUSE", cause.message);
  std::uint64_t tag = 0;
  if (message.size() >= sizeof tag) std::memcpy(&tag, message.data(), sizeof tag);
  if (tag != 0) device_.send_error(tag, EIO);
}

bool Receivers::must_wait(std::list<Active>::const_iterator self) const {
  return std::any_of(active_.begin(), self,
                     [&](const Active& earlier) { return must_follow(*self->request, *earlier.request); });
}

void Receivers::enforce_deadlines(const std::stop_token& stop) {
  name_this_thread("module-timer");
  MutexLock lock(mutex_);
  while (woken_.wait(lock, stop, [&]() SW_REQUIRES(mutex_) { return !active_.empty(); }) && !stop.stop_requested()) {
    timing_ = true;
    woken_.wait_for(lock, stop, 250ms, [] { return false; });
    for (Active& active : active_) {
      if (clock_.now() > active.deadline) active.interrupt.request_stop();
      if (clock_.now() > active.deadline + kLastChance && !std::exchange(active.answered, true)) {
        active.slot.clear();
        device_.send_error(active.request->tag, ETIMEDOUT);
      }
    }
    timing_ = false;
  }
}

}  // namespace sw::kmod
