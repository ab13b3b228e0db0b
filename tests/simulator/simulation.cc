#include "tests/simulator/simulation.h"

#include <thread>

#include "common/base/log.h"
#include "daemon/vfs/mount_root.h"
#include "tests/sharing/survey.h"
#include "tests/simulator/fake_filer.h"
#include "tests/simulator/faulty_network.h"
#include "tests/simulator/kernel.h"

namespace sw::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kHosts = 4;

// Both outlast every fault.
constexpr Duration kRetryTime = 120s;
constexpr Duration kOrphanTime = 40s;

// No round takes this long unless a call hangs.
constexpr Duration kRoundTimeout = 1h;

// After a fault, for streams to reconnect and catch up.
constexpr Duration kRecoveryTime = 2s;

const VfsOptions kMountOptions{.root = FilerPath().child("shared"),
                               .memory = 16 * kMiB,
                               .retry_time = kRetryTime,
                               .orphan_time = kOrphanTime,
                               .lock_lease = 10s};

// Each seed has only some kinds, so that none is always drowned out by the rest.
Faults draw_faults() {
  const auto perhaps = [](unsigned rarity) { return one_in(3) ? rarity << random_below(3) : 0; };
  Faults faults{.slow_message = perhaps(500),
                .stalled_events = perhaps(50),
                .broken_stream = perhaps(30),
                .lost_event = perhaps(20),
                .repeated_event = perhaps(10)};
  // A rename that is cut off must keep its locks until it is finished, which docs/protocol.md lists as a limit.
  if (one_in(4)) {
    faults.cut_rename = 3;
    faults.slow_message = 0;
  } else {
    faults.lost_message = perhaps(150);
    faults.partition = perhaps(1000);
    faults.death = perhaps(2000);
  }
  return faults;
}

// Takes a safeguard out by pretending that a lock is always to be had.
class UnsafeFiler final : public FakeFiler {
 public:
  UnsafeFiler(FakeStore& store, Network& network, std::size_t host, Safeguard without)
      : FakeFiler(store, network, kRetryTime, fmt::format("host {}", host)), without_(without) {}

  Result<LockAnswer> try_lock(const LockRequest& request) override {
    const auto is_for = [&](std::string_view kind) { return request.name.find(kind) != std::string_view::npos; };
    const bool skipped =
        (without_ == Safeguard::kDirectoryLocks && (is_for(":directory:") || is_for(":inode:") || is_for(":name:"))) ||
        (without_ == Safeguard::kLinkLocks && (is_for(":link:") || is_for(":inode:"))) ||
        (without_ == Safeguard::kTableLocks && is_for(":locks:"));
    return skipped ? LockAnswer{.token = "none"} : FakeFiler::try_lock(request);
  }

 private:
  const Safeguard without_;
};

class NoRecords final : public telemetry::Recorder {
  void record(const telemetry::TransferRecord& /*transfer*/) override {}
  void record(const telemetry::CommitRecord& /*commit*/) override {}
};

// A daemon and its kernel.
struct Mount {
  Mount(FakeStore& store, Network& network, std::size_t host, const Entry& root, Safeguard without, bool caches_names)
      : filer(store, network, host, without),
        kernel({caches_names, without != Safeguard::kWalkChecks}),
        vfs(kMountOptions, {filer, data.fetcher, data.cache, data.write_back, kernel, records, system_clock()}, root,
            "", {nullptr, nothing_saved}) {
    kernel.mount(vfs);
  }

  UnsafeFiler filer;
  sharing::DataPath data{filer, filer, kRetryTime};
  Kernel kernel;
  NoRecords records;
  handover::SavedState nothing_saved;
  Vfs vfs;
};

class SimulatedFleet final : public sharing::Fleet {
 public:
  explicit SimulatedFleet(const Scenario& scenario)
      : without_(scenario.without),
        faults_(scenario.faults && !one_in(3) ? draw_faults() : Faults()),
        caches_names_(one_in(2)),
        store_(scenario.release.value_or(one_in(2) ? FakeStore::Release::kOldest : FakeStore::Release::kCurrent),
               one_in(2) ? 1s : 0s, [] { delay(random_up_to(one_in(16) ? 2ms : 50us)); }),
        root_(*open_root(observer_, kMountOptions, {.kind = FileKind::kDirectory, .permissions = 0777})) {
    for (std::size_t number = 0; number < kHosts; ++number) boot(number);
  }

  std::size_t size() const override { return kHosts; }
  bool caches_names() const override { return caches_names_; }
  bool locks_linger() const override { return ever_disturbed_; }

  void run(sharing::Journal& journal) override {
    for (Machine* const machine : machines_) machine->network.begin_faults(faults_);
    MutexLock lock(mutex_);
    journal_ = &journal;
    log::trace("a round begins");
    for (Machine* const machine : machines_) machine->state = State::kBusy;
    round_begun_.notify_all();
    if (!host_done_.wait_for(lock, kRoundTimeout, [this]() SW_REQUIRES(mutex_) { return count(State::kBusy) == 0; })) {
      hung_ = describe(journal.round());
    }
    lock.unlock();

    Instant faults_end = Instant::min();
    for (Machine* const machine : machines_) faults_end = std::max(faults_end, machine->network.end_faults());
    lock.lock();
    journal_ = nullptr;
    const bool disturbed = std::exchange(disturbed_, false);
    const bool died = count(State::kDead) > 0;
    lock.unlock();
    ever_disturbed_ |= disturbed;
    if (disturbed) delay(std::max(faults_end - system_clock().now(), Duration()) + kRecoveryTime);
    // The others deal with a dead mount's hidden files.
    for (std::size_t number = 0; died && number < kHosts; ++number) {
      if (is_dead(number)) boot(number);
    }
    if (died) delay(2 * kOrphanTime + 20s);
  }

  Result<sharing::Tree> survey() override {
    if (const MutexLock lock(mutex_); hung_) return fail(Errc::kTimedOut, "a call hangs:\n{}", *hung_);
    SW_ASSIGN(sharing::Tree tree, sharing::survey_filer(observer_, observer_data_, kMountOptions.root, kOrphanTime));
    return tree;
  }

  // Every mount must end with nothing lost.
  Status unmount() {
    MutexLock lock(mutex_);
    unmounting_ = true;
    round_begun_.notify_all();
    lock.unlock();
    for (Machine* const machine : machines_) {
      machine->thread.join();
      SW_TRY(machine->finished);
    }
    return {};
  }

 private:
  enum class State { kIdle, kBusy, kDead };

  struct Machine {
    explicit Machine(FaultyNetwork::Observer observer) : network(std::move(observer)) {}

    FaultyNetwork network;
    std::thread thread;
    Process process{};
    Status finished;
    State state = State::kIdle;  // under the mutex
  };

  // A machine is never destroyed, since the threads of a dead one go on referring to it.
  void boot(std::size_t number) {
    Machine& machine = every_machine_.emplace_back(FaultyNetwork::Observer{
        .on_fault = [this, number] { note_fault(number); }, .on_death = [this, number] { die(number); }});
    const MutexLock lock(mutex_);
    machines_.at(number) = &machine;
    machine.thread = std::thread([this, number, &machine] { serve(number, machine); });
  }

  void serve(std::size_t number, Machine& machine) {
    MutexLock lock(mutex_);
    machine.process = begin_process();
    lock.unlock();
    const auto mount = std::make_unique<Mount>(store_, machine.network, number, root_, without_, caches_names_);
    lock.lock();
    while (true) {
      round_begun_.wait(lock, [&]() SW_REQUIRES(mutex_) { return machine.state == State::kBusy || unmounting_; });
      if (unmounting_) break;
      sharing::Journal& journal = *journal_;
      lock.unlock();
      journal.run(number, mount->kernel);
      mount->kernel.idle();
      lock.lock();
      if (machine.state == State::kBusy) machine.state = State::kIdle;
      host_done_.notify_all();
    }
    lock.unlock();
    machine.finished = mount->vfs.finish();
  }

  void note_fault(std::size_t number) {
    const MutexLock lock(mutex_);
    disturbed_ = true;
    if (journal_ != nullptr) journal_->mark_disturbed(number);
  }

  void die(std::size_t number) {
    const MutexLock lock(mutex_);
    Machine& machine = *machines_.at(number);
    if (machine.state != State::kBusy) return;
    machine.state = State::kDead;
    kill(machine.process);
    host_done_.notify_all();
  }

  bool is_dead(std::size_t number) {
    const MutexLock lock(mutex_);
    return machines_.at(number)->state == State::kDead;
  }

  std::ptrdiff_t count(State state) const SW_REQUIRES(mutex_) {
    return std::ranges::count(machines_, state, &Machine::state);
  }

  const Safeguard without_;
  const Faults faults_;
  const bool caches_names_;
  FakeStore store_;
  Network perfect_network_;
  FakeFiler observer_{store_, perfect_network_, kRetryTime, "observer"};
  sharing::DataPath observer_data_{observer_, observer_, kRetryTime};
  const Entry root_;
  bool ever_disturbed_ = false;
  std::deque<Machine> every_machine_;
  std::array<Machine*, kHosts> machines_{};  // changed only by the first thread, with the mutex

  Mutex mutex_;
  std::condition_variable round_begun_;
  std::condition_variable host_done_;
  sharing::Journal* journal_ SW_GUARDED_BY(mutex_) = nullptr;
  bool disturbed_ SW_GUARDED_BY(mutex_) = false;
  bool unmounting_ SW_GUARDED_BY(mutex_) = false;
  std::optional<std::string> hung_ SW_GUARDED_BY(mutex_);
};

}  // namespace

Result<sharing::Report> simulate(const Scenario& scenario, std::uint64_t seed) {
  constexpr std::array kPreemptions = {0U, 256U, 32U};
  start_simulation(seed, kPreemptions.at(seed % kPreemptions.size()));
  log::set_level(scenario.trace ? log::Level::kTrace : log::Level{raw(log::Level::kError) + 1});
  // Dead machines' threads never end, so neither may this.
  SimulatedFleet* const fleet = std::make_unique<SimulatedFleet>(scenario).release();
  SW_ASSIGN(sharing::Report report, sharing::run_workload(*fleet, seed, scenario.kinds));
  SW_TRY(fleet->unmount());
  delay(2s);
  SW_ASSIGN(const sharing::Tree left, fleet->survey());
  if (left != report.left) return fail(Errc::kIo, "{} became {}", describe(report.left), describe(left));
  return report;
}

}  // namespace sw::sim
