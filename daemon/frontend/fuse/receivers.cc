#include "daemon/frontend/fuse/receivers.h"

#include <linux/fuse.h>
#include <poll.h>

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/start_thread.h"
#include "common/base/thread_pool.h"
#include "daemon/frontend/fuse/asked.h"
#include "daemon/frontend/fuse/connection.h"
#include "daemon/frontend/fuse/operations.h"
#include "daemon/frontend/fuse/signals.h"
#include "daemon/frontend/fuse/wire.h"
#include "daemon/frontend/wake.h"

namespace sw::fuse {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxServing = 2048;
constexpr std::size_t kMaxIdle = 32;

// How the memory budget bounds the requests that are served at once, and the bytes that they hold.
constexpr std::uint64_t kBudgetPerRequest = 256 * kKiB;
constexpr std::uint64_t kHeldPartOfBudget = 8;
constexpr Duration kMemoryPoll = 2ms;

// An interrupt can be read before its request has been registered.
constexpr Duration kLookForUnknownRequest = 1s;

// Most requests end by themselves in far less.
constexpr Duration kInterruptPoll = 100ms;
constexpr Duration kIdlePoll = 250ms;

// The kernel sends no interrupt for read-ahead, nor for the flush of a killed process. After this we look for
// ourselves.
constexpr Duration kStalled = 400ms;

// For a request to heed its interrupt, before it is answered on its behalf.
constexpr Duration kGrace = 200ms;

// A program that handles Ctrl-C goes on to close its files, and must not need another for each.
constexpr Duration kLeaveTaking = 3s;

// Meanwhile no request is read, not even an interrupt.
constexpr Duration kMaxEndTime = 2min;

// Its caller has copying to do before it can come back.
bool moves_bulk(Bytes request) {
  constexpr std::size_t kBulk = 64 * kKiB;
  const bool reads = header_of(request).opcode == FUSE_READ;
  return (reads ? read_at<fuse_read_in>(request, sizeof(fuse_in_header)).size : request.size()) > kBulk;
}

std::uint64_t bytes_held_by(Bytes request) {
  constexpr std::size_t kNegligible = 8 * kKiB;
  return request.size() > kNegligible ? request.size() : 0;
}

}  // namespace

Receivers::Receivers(fuse_session* session, Context& context, std::uint64_t memory_budget,
                     const std::vector<std::string>& unanswered, std::function<void()> on_init,
                     std::function<void()> on_gone)
    : session_(session),
      context_(context),
      max_serving_(std::min<std::uint64_t>(kMaxServing, memory_budget / kBudgetPerRequest)),
      max_held_bytes_(memory_budget / kHeldPartOfBudget),
      on_init_(std::move(on_init)),
      on_gone_(std::move(on_gone)),
      late_changes_(*context.vfs),
      watcher_(start_thread<std::jthread>([this](const std::stop_token& stop) { watch_interrupts(stop); })) {
  allow_waking_readers();
  for (const std::string& request : unanswered) {
    held_bytes_ += bytes_held_by(as_bytes(request));
    park(as_bytes(request));
  }
  const MutexLock lock(mutex_);
  while (!add_receiver()) std::this_thread::sleep_for(kIdlePoll);
}

Receivers::~Receivers() {
  const Instant last_chance = system_clock().now() + kMaxEndTime;
  MutexLock lock(mutex_);
  stopping_ = true;
  while (!std::ranges::all_of(receivers_, &Receiver::finished)) {
    if (system_clock().now() > last_chance) interrupt_all_ = true;
    for (Receiver& receiver : receivers_) {
      const MutexLock own_lock(receiver.mutex);
      if (interrupt_all_) receiver.interrupt.request_stop();
      if (!receiver.finished && receiver.request == 0) wake_reader(receiver.thread.native_handle());
    }
    changed_.wait_for(lock, 5ms);
  }
  lock.unlock();
  for (Receiver& receiver : receivers_) receiver.thread.join();
}

void Receivers::interrupt_all() {
  const MutexLock lock(mutex_);
  interrupt_all_ = true;
  for (Receiver& receiver : receivers_) {
    const MutexLock own_lock(receiver.mutex);
    receiver.interrupt.request_stop();
  }
}

// False if the system has no thread or no memory for it.
bool Receivers::add_receiver() {
  std::erase_if(receivers_, [](Receiver& receiver) {
    if (receiver.finished) receiver.thread.join();
    return receiver.finished;
  });
  // Off the heap, which would keep a burst's pages long after its threads have ended.
  auto buffer = Mapping::anonymous(kRequestBytes);
  if (!buffer) return false;
  ++reading_;
  Receiver& receiver = receivers_.emplace_back();
  if (const MutexLock lock(receiver.mutex); interrupt_all_) receiver.interrupt.request_stop();
  auto thread = try_start_thread([this, &receiver, own = *std::move(buffer)] { receive(receiver, own); });
  if (!thread) {
    receivers_.pop_back();
    --reading_;
    return false;
  }
  receiver.thread = *std::move(thread);
  return true;
}

void Receivers::receive(Receiver& self, const Mapping& buffer) {
  name_this_thread("fuse");
  serve_parked(self);
  while (true) {
    while (holds_too_much() && !stopping_) {
      std::this_thread::sleep_for(kMemoryPoll);
      serve_parked(self);
    }
    const ssize_t length = ::read(::fuse_session_fd(session_), buffer.bytes().data(), kRequestBytes);
    // ENOENT is a request that was withdrawn.
    if (length < 0 && errno != EINTR && errno != EAGAIN && errno != ENOENT) break;
    const MutableBytes request = buffer.bytes().first(static_cast<std::size_t>(std::max<ssize_t>(length, 0)));
    const bool brief = !request.empty() && !moves_bulk(request);
    if (!request.empty()) dispatch(self, request);
    // Otherwise it would keep those pages while it waits for some small request.
    if (bytes_held_by(request) > 0 && serving_ > kMaxIdle) buffer.discard();
    if ((stopping_ || reading_ > kMaxIdle) && retire(self)) return;
    if (brief && serving_ == 0) expect_request();
  }
  if (errno != ENODEV) log::error("{}", system_error("cannot read /dev/fuse", errno).message);
  on_gone_();
  const MutexLock lock(mutex_);
  --reading_;
  self.finished = true;
}

// A lone caller that has just been answered often comes straight back.
void Receivers::expect_request() {
  pollfd connection{.fd = ::fuse_session_fd(session_), .events = POLLIN};
  spinner_.wait([&] { return serving_ > 0 || ::poll(&connection, 1, 0) != 0; }, [] {});
}

// False if it has meanwhile become the last one to read.
bool Receivers::retire(Receiver& self) {
  const MutexLock lock(mutex_);
  self.finished = --reading_ > 0 || stopping_;
  if (!self.finished) ++reading_;
  return self.finished;
}

void Receivers::dispatch(Receiver& self, MutableBytes request) {
  if (header_of(request).opcode == FUSE_INTERRUPT) {
    MutexLock lock(mutex_);
    interrupts_.emplace(read_at<fuse_interrupt_in>(request, sizeof(fuse_in_header)).unique, Duration());
    changed_.notify_all();
    lock.unlock();
    // Lock waits have no thread here, and have asked libfuse to tell them of any signal.
    return process(session_, context_, request);
  }
  turn_tmpfile_into_create(request);
  held_bytes_ += bytes_held_by(request);
  if (!any_parked_ && admit()) {
    serve_admitted(self, request);
  } else {
    park(request);
  }
  // Both after parking and after making room, so that whichever comes second sees the other.
  serve_parked(self);
}

void Receivers::serve_parked(Receiver& self) {
  while (any_parked_ && admit()) {
    if (auto next = unpark()) {
      serve_admitted(self, *next);
    } else {
      ++reading_;
      --serving_;
    }
  }
}

// Turns this thread from reading to serving, if there is room, and another is left to read.
bool Receivers::admit() {
  std::size_t count = serving_;
  do {
    if (count >= max_serving_) return false;
  } while (!serving_.compare_exchange_weak(count, count + 1));
  if (--reading_ > 0) return true;
  const MutexLock lock(mutex_);
  // A request may be parked only for a thread that will come back to it.
  if (stopping_ || add_receiver() || serving_ == 1) return true;
  ++reading_;
  --serving_;
  return false;
}

void Receivers::park(Bytes request) {
  const MutexLock lock(mutex_);
  parked_.emplace_back(request.begin(), request.end());
  any_parked_ = true;
}

std::optional<Receivers::Request> Receivers::unpark() {
  const MutexLock lock(mutex_);
  any_parked_ = parked_.size() > 1;
  if (parked_.empty()) return std::nullopt;
  Request next = std::move(parked_.front());
  parked_.pop_front();
  return next;
}

void Receivers::serve_admitted(Receiver& self, MutableBytes request) {
  const LateChanges::Reach reach = LateChanges::reach_of(request);
  const LateChanges::Number before = late_changes_.latest();
  const InterruptScope scope(take_up(self, request, reach));
  const fuse_in_header header = header_of(request);
  if (const telemetry::Request counted(asked_in(request)); !late_changes_.await(reach, before)) {
    telemetry::Request::note_failure(interrupted_error());
    answer_interrupted(header.unique);
  } else if (header.opcode == FUSE_READ) {
    answer_read(context_, ::fuse_session_fd(session_), header, read_at<fuse_read_in>(request, sizeof header));
  } else if (header.opcode == FUSE_SYNCFS) {
    answer_syncfs(context_, ::fuse_session_fd(session_), header);
  } else {
    process(session_, context_, request);
  }
  if (header.opcode == FUSE_INIT) on_init_();
  put_down(self);
  held_bytes_ -= bytes_held_by(request);
  ++reading_;
  --serving_;
}

std::stop_token Receivers::take_up(Receiver& self, Bytes request, const LateChanges::Reach& reach) {
  const fuse_in_header header = header_of(request);
  const bool synced_append = synced_appends_.take(request);
  const MutexLock lock(self.mutex);
  if (self.interrupt.stop_requested() && !interrupt_all_) self.interrupt = {};
  self.request = header.unique;
  self.progress = {.opcode = header.opcode,
                   .caller = static_cast<pid_t>(header.pid),
                   .reach = reach,
                   .must_not_be_repeated = synced_append};
  return self.interrupt.get_token();
}

void Receivers::put_down(Receiver& self) {
  MutexLock lock(self.mutex);
  self.request = 0;
  const Progress progress = std::exchange(self.progress, {});
  lock.unlock();
  if (progress.late) late_changes_.end(*progress.late, progress.reach);
}

// The kernel reports only the first signal, so an interrupted request is watched for as long as it lasts.
void Receivers::watch_interrupts(const std::stop_token& stop) {
  name_this_thread("fuse-interrupts");
  MutexLock lock(mutex_);
  while (true) {
    const bool busy = serving_ > 0 || changed_.wait_for(lock, stop, kIdlePoll,
                                                        [&]() SW_REQUIRES(mutex_) { return !interrupts_.empty(); });
    if (busy) changed_.wait_for(lock, stop, kInterruptPoll, [] { return false; });
    if (stop.stop_requested()) return;
    for (Receiver& server : receivers_) free_caller_of(server);
    for (auto& [caller, left] : leaving_) left -= kInterruptPoll;
    std::erase_if(leaving_, [](const auto& one) { return one.second <= Duration(); });
    for (auto at = interrupts_.begin(); at != interrupts_.end();) {
      const Duration age = at->second += kInterruptPoll;
      at = deliver_interrupt(at->first, age) || age < kLookForUnknownRequest ? std::next(at) : interrupts_.erase(at);
    }
  }
}

void Receivers::interrupt(Receiver& server) {
  if (asked_to_end_now(server.progress.caller)) leaving_[server.progress.caller] = kLeaveTaking;
  server.interrupt.request_stop();
}

void Receivers::free_caller_of(Receiver& server) {
  const MutexLock lock(server.mutex);
  Progress& progress = server.progress;
  if (server.request == 0 || progress.late) return;
  const bool stalled = (progress.age += kInterruptPoll) >= kStalled;
  const bool goes_unheard = progress.opcode == FUSE_READ || holds_too_much();
  if (stalled && goes_unheard &&
      (progress.must_not_be_repeated ? is_being_killed(progress.caller, {}) : asked_to_end_now(progress.caller))) {
    interrupt(server);
  }
  if (server.interrupt.stop_requested()) progress.ignored_for += kInterruptPoll;
  // What it has written is still stored, only it does not wait for that.
  const bool dying =
      stalled && progress.opcode == FUSE_FLUSH && (leaving_.contains(progress.caller) || is_dying(progress.caller));
  if (!dying && (progress.ignored_for < kGrace || !progress.reach.can_end_late)) return;
  progress.late = late_changes_.begin(progress.reach);
  answer_interrupted(server.request);
}

bool Receivers::answer_interrupted(std::uint64_t request) {
  return answer_with_error(::fuse_session_fd(session_), request, EINTR);
}

// False if the request is not here.
bool Receivers::deliver_interrupt(std::uint64_t request, Duration age) {
  for (Receiver& server : receivers_) {
    const MutexLock lock(server.mutex);
    if (server.request != request) continue;
    const auto ends = server.progress.must_not_be_repeated ? is_being_killed : asked_to_end;
    if (ends(server.progress.caller, age)) interrupt(server);
    return true;
  }
  const auto parked = std::ranges::find(parked_, request, [](const Request& bytes) { return header_of(bytes).unique; });
  if (parked == parked_.end()) return false;
  const auto ends = header_of(*parked).opcode == FUSE_FSYNC ? is_being_killed : asked_to_end;  // it may end an append
  if (ends(static_cast<pid_t>(header_of(*parked).pid), age) && answer_interrupted(request)) {
    held_bytes_ -= bytes_held_by(*parked);
    parked_.erase(parked);
  }
  return true;
}

}  // namespace sw::fuse
