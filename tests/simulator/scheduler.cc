// ThreadSanitizer must not see how threads take turns, or it would find an order between all that they do. So this file
// is not instrumented, keeps its state in no container, and tells the sanitizer only of the mutexes that it stands in
// for.
#include "tests/simulator/scheduler.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <thread>

extern "C" {
__attribute__((weak)) void __tsan_acquire(void* address);
__attribute__((weak)) void __tsan_release(void* address);
long __real_syscall(long number, ...);
int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
int __real_pthread_mutex_unlock(pthread_mutex_t* mutex);
int __real___cxa_guard_acquire(std::int64_t* guard);
void __real___cxa_guard_release(std::int64_t* guard);
void real_start_thread(std::thread* thread, std::thread::_State_ptr state, void (*depend)()) asm(
    "__real__ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE");
void real_join(std::thread* thread) asm("__real__ZNSt6thread4joinEv");
}

namespace sw::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxThreads = 4096;
constexpr std::size_t kMaxProcesses = 256;
constexpr Duration kMaxPreemptionTime = 300us;
constexpr Instant kNever = Instant::max();

// Between the steady clock and the time of day.
constexpr Duration kEpoch = 1'800'000'000s;

struct Thread {
  std::uint32_t has_turn = 0;  // a futex
  Instant due;
  const void* awaited = nullptr;  // what ends its wait before that
  Process process{};
  pthread_t id = 0;
  unsigned in_initializers = 0;  // of static variables, whose locks are real
};

// Only the thread that has the turn uses these.
struct World {
  std::array<Thread, kMaxThreads> threads{};
  std::size_t started = 0;
  std::array<Thread*, kMaxThreads> live{};
  std::size_t live_count = 0;
  std::array<bool, kMaxProcesses> killed{};
  std::uint32_t processes = 0;
  Instant now{1000s};
  std::uint64_t random = 0;
  std::uint64_t digest = 0;
  unsigned preempt_every = 0;
};
constinit World world;

thread_local Thread* self = nullptr;

// SplitMix64, since the standard engines are instrumented wherever else they are used.
std::uint64_t next_random() {
  std::uint64_t bits = world.random += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

[[noreturn]] void give_up(const char* reason) {
  std::fprintf(stderr, "%s\n", reason);
  ::_exit(1);
}

Thread& add_thread(Process process) {
  if (world.started == kMaxThreads) give_up("the simulation has started too many threads");
  Thread& thread = world.threads[world.started++];
  thread.due = world.now;
  thread.process = process;
  return *(world.live[world.live_count++] = &thread);
}

void retire_self() {
  std::size_t index = 0;
  while (world.live[index] != self) ++index;
  world.live[index] = world.live[--world.live_count];
}

// Any of those that are due, or else the one that is due first.
Thread& choose_next() {
  Thread* chosen = nullptr;
  Instant first = kNever;
  for (std::size_t index = 0, rivals = 0; index < world.live_count; ++index) {
    Thread* const thread = world.live[index];
    const Instant due = thread->due < world.now ? world.now : thread->due;
    if (due > first || due == kNever) continue;
    if (due < first) rivals = 0;
    first = due;
    ++rivals;
    if (rivals == 1 || random_below(rivals) == 0) chosen = thread;
  }
  if (chosen == nullptr) give_up("deadlock: every thread waits for another");
  world.now = first;
  world.digest =
      world.digest * 31 + static_cast<std::uint64_t>(chosen - world.threads.data() + first.time_since_epoch().count());
  return *chosen;
}

void give_turn(Thread& next) {
  __atomic_store_n(&next.has_turn, 1, __ATOMIC_SEQ_CST);
  __real_syscall(SYS_futex, &next.has_turn, FUTEX_WAKE_PRIVATE, 1);
}

void await_turn() {
  while (__atomic_exchange_n(&self->has_turn, 0, __ATOMIC_SEQ_CST) == 0) {
    __real_syscall(SYS_futex, &self->has_turn, FUTEX_WAIT_PRIVATE, 0, nullptr);
  }
}

// False if the time came first.
bool wait(const void* awaited, Instant until) {
  self->awaited = awaited;
  self->due = until;
  if (Thread& next = choose_next(); &next != self) {
    give_turn(next);
    await_turn();
  }
  const bool woken = self->awaited == nullptr;
  self->awaited = nullptr;
  return woken;
}

void wake(const void* awaited, std::size_t max = kMaxThreads) {
  for (std::size_t index = 0; index < world.live_count && max > 0; ++index) {
    Thread& thread = *world.live[index];
    if (thread.awaited != awaited) continue;
    thread.awaited = nullptr;
    thread.due = world.now;
    --max;
  }
}

// No two readings are equal, as on a real clock.
Instant read_clock() {
  return world.now += 20ns;
}

Instant instant_of(clockid_t clock, const timespec* time) {
  const Duration since = std::chrono::seconds(time->tv_sec) + std::chrono::nanoseconds(time->tv_nsec);
  return Instant(clock == CLOCK_REALTIME ? since - kEpoch : since);
}

enum MutexState { kFree, kHeld, kContended };

int lock(pthread_mutex_t* mutex, Instant until) {
  if (self->in_initializers == 0 && one_in(world.preempt_every)) delay(random_up_to(kMaxPreemptionTime));
  for (int& state = mutex->__data.__lock; state != kFree;) {
    if (until <= world.now) return ETIMEDOUT;
    state = kContended;
    wait(mutex, until);
  }
  mutex->__data.__lock = kHeld;
  if (__tsan_acquire != nullptr) __tsan_acquire(mutex);
  return 0;
}

void unlock(pthread_mutex_t* mutex) {
  if (__tsan_release != nullptr) __tsan_release(mutex);
  if (mutex->__data.__lock == kContended) wake(mutex);
  mutex->__data.__lock = kFree;
}

int wait_for_signal(const void* condition, pthread_mutex_t* mutex, Instant until) {
  unlock(mutex);
  const bool signalled = wait(condition, until);
  stop_if_killed();
  lock(mutex, kNever);
  return signalled ? 0 : ETIMEDOUT;
}

// A thread's other thread-local objects are destroyed before this, and so still in its turn.
struct LastAct {
  ~LastAct() {
    Thread* const ended = self;
    retire_self();
    ended->id = 0;
    wake(ended);
    give_turn(choose_next());
  }
};

struct SimulatedThread final : std::thread::_State {
  SimulatedThread(Thread& own, std::thread::_State_ptr body) : record(own), work(std::move(body)) {}

  void _M_run() override {
    self = &record;
    await_turn();
    thread_local const LastAct last_act;
    work->_M_run();
    work.reset();
  }

  Thread& record;
  std::thread::_State_ptr work;
};

}  // namespace

void start_simulation(std::uint64_t seed, unsigned preempt_every) {
  world.random = seed;
  world.preempt_every = preempt_every;
  self = &add_thread({});
  // A turn is passed on fastest to a thread on the same processor that does not preempt the one that wakes it.
  const sched_param priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &priority);
  cpu_set_t here{};
  CPU_SET(::sched_getcpu(), &here);
  ::sched_setaffinity(0, sizeof here, &here);
}

std::uint64_t random_below(std::uint64_t limit) {
  return next_random() % limit;
}

Duration random_up_to(Duration longest) {
  return Duration(random_below(static_cast<std::uint64_t>(longest.count()) + 1));
}

void delay(Duration duration) {
  wait(self, world.now + duration);
}

Process begin_process() {
  if (++world.processes == kMaxProcesses) give_up("the simulation has started too many processes");
  return self->process = Process{world.processes};
}

void kill(Process process) {
  world.killed[static_cast<std::size_t>(process)] = true;
}

void stop_if_killed() {
  if (!world.killed[static_cast<std::size_t>(self->process)]) return;
  retire_self();
  wait(self, kNever);
}

std::uint64_t schedule_digest() {
  return world.digest;
}

// What the linker puts in place of the real functions. Before the simulation starts, only mutexes are used.
extern "C" {

int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  return self != nullptr ? lock(mutex, kNever) : __real_pthread_mutex_lock(mutex);
}

int __wrap_pthread_mutex_unlock(pthread_mutex_t* mutex) {
  if (self == nullptr) return __real_pthread_mutex_unlock(mutex);
  unlock(mutex);
  return 0;
}

int __wrap_pthread_mutex_trylock(pthread_mutex_t* mutex) {
  return lock(mutex, world.now) == 0 ? 0 : EBUSY;
}

int __wrap_pthread_mutex_clocklock(pthread_mutex_t* mutex, clockid_t clock, const timespec* until) {
  stop_if_killed();
  return lock(mutex, instant_of(clock, until));
}

int __wrap_pthread_mutex_timedlock(pthread_mutex_t* mutex, const timespec* until) {
  return __wrap_pthread_mutex_clocklock(mutex, CLOCK_REALTIME, until);
}

int __wrap_pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                                  const timespec* until) {
  return wait_for_signal(condition, mutex, instant_of(clock, until));
}

void __wrap__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(void* condition,
                                                                      std::unique_lock<std::mutex>& held) {
  wait_for_signal(condition, held.mutex()->native_handle(), kNever);
}

void __wrap__ZNSt18condition_variable10notify_oneEv(void* condition) {
  wake(condition, 1);
}

void __wrap__ZNSt18condition_variable10notify_allEv(void* condition) {
  wake(condition);
}

void __wrap__ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE(
    std::thread* thread, std::thread::_State_ptr work, void (*depend)()) {
  Thread& record = add_thread(self->process);
  real_start_thread(thread, std::make_unique<SimulatedThread>(record, std::move(work)), depend);
  record.id = thread->native_handle();
}

void __wrap__ZNSt6thread4joinEv(std::thread* thread) {
  for (std::size_t index = 0; index < world.live_count; ++index) {
    if (world.live[index]->id != thread->native_handle()) continue;
    wait(world.live[index], kNever);
    break;
  }
  real_join(thread);
}

// The standard library waits with it for a stop callback that is running.
long __wrap_syscall(long number, ...) {
  if (number != SYS_futex) give_up("the simulation has made a system call that it does not know");
  delay(1us);
  return 0;
}

int __wrap___cxa_guard_acquire(std::int64_t* guard) {
  const int initializes = __real___cxa_guard_acquire(guard);
  if (self != nullptr && initializes != 0) ++self->in_initializers;
  return initializes;
}

void __wrap___cxa_guard_release(std::int64_t* guard) {
  if (self != nullptr) --self->in_initializers;
  __real___cxa_guard_release(guard);
}

std::int64_t __wrap__ZNSt6chrono3_V212steady_clock3nowEv() {
  return read_clock().time_since_epoch().count();
}

std::int64_t __wrap__ZNSt6chrono3_V212system_clock3nowEv() {
  return (read_clock().time_since_epoch() + kEpoch).count();
}

ssize_t __wrap_getrandom(unsigned char* buffer, std::size_t size, unsigned /*flags*/) {
  for (std::size_t index = 0; index < size; ++index) buffer[index] = static_cast<unsigned char>(next_random());
  return static_cast<ssize_t>(size);
}
}

}  // namespace sw::sim
