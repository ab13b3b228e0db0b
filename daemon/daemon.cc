#include "daemon/daemon.h"

#include <malloc.h>
#include <unistd.h>

#include <atomic>

#include "client/topology.h"
#include "common/base/interrupt.h"
#include "common/base/parse.h"
#include "common/base/service.h"
#include "common/base/small_file.h"
#include "common/base/start_thread.h"
#include "common/telemetry/views/console.h"
#include "daemon/commands/mount_status.h"
#include "daemon/frontend_handle.h"
#include "daemon/host/mount_table.h"
#include "daemon/reexec.h"
#include "daemon/reload.h"
#include "daemon/service_notifier.h"
#include "daemon/upgrades.h"
#include "daemon/vfs/mount_root.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
using Role = handover::Bundle::Role;

constexpr Duration kBetweenAttempts = 250ms;

// Requests wait meanwhile.
constexpr Duration kDrainTimeoutAtHandOver = 2s;

enum class Ending {
  kFinal,
  kHandOver,  // this process is to become the next daemon
  kRestart,   // systemd is to start it
};

// What joins this daemon to the host, and to those before and after it.
struct ProcessState {
  explicit ProcessState(std::span<const char* const> command_line) : reexec(command_line, bundle) {}

  Signals signals;
  ServiceNotifier notifier;
  handover::Bundle bundle;
  Reexec reexec;
  Upgrades upgrades;
  Env env;
};

// kInterrupted if the daemon is told to end first. For an inherited mount, whose frontend is `waiting`, it never gives
// up.
Result<ReachedFiler> await_filer(const Settings& settings, ProcessState& process, Frontend* waiting = nullptr) {
  const Clock& clock = process.env.clock;
  const Duration timeout = process.bundle.inherited()
                               ? 24h * 365
                               : settings.mount_timeout.value_or(settings.unit.empty() ? 0s : kDefaultMountTimeout);
  const Instant give_up = clock.now() + timeout;
  const Instant overdue = clock.now() + settings.vfs.retry_time;
  for (bool first = true;; first = false) {
    auto reached = reach_filer(process.env, settings.client_options());
    if (!reached.failed_with(Errc::kUnavailable) || clock.now() >= give_up) return reached;
    if (first) {
      log::info("waiting {}for the filer: {}",
                process.bundle.inherited() ? "" : "up to " + format_duration(timeout) + " ", reached.error().message);
    }
    service::status("waiting for the filer: " + reached.error().message);
    if (waiting != nullptr && clock.now() > overdue) waiting->reject_requests();
    if (process.signals.end_within(kBetweenAttempts) || process.bundle.unmounted())
      return Error{Errc::kInterrupted, "stopped while waiting for the filer"};
  }
}

// 0 if there is no such mount.
dev_t inherited_fuse_device(const handover::Bundle& bundle) {
  const auto& mounts = bundle.saved().fuse_mount;
  return mounts.contains(0) ? mounts.at(0).device() : 0;
}

// For a daemon that ends before it has served.
Ending abandon(ProcessState& process) {
  if (!process.bundle.inherited()) return Ending::kFinal;
  if (process.signals.restarting()) return Ending::kRestart;
  const auto mounts = process.bundle.saved().fuse_mount;
  const bool unmounted = process.bundle.unmounted();
  process.bundle.give_up();
  if (unmounted) process.notifier.forget_options();
  if (!unmounted && mounts.contains(0)) host::detach_mount(mounts.at(0).point(), mounts.at(0).device());
  return Ending::kFinal;
}

Result<std::unique_ptr<telemetry::Outbox>> open_outbox(const Settings& settings, const FrontendHandle& frontend_handle,
                                                       bool best_effort) {
  if (!settings.ops.access_log.empty() && lies_within(settings.ops.access_log, frontend_handle.mount_point)) {
    return Error{Errc::kInvalid, "--access-log is inside the mount; give a file on a local disk"};
  }
  return telemetry::Outbox::open(settings.ops, frontend_handle.name(), best_effort);
}

Ending await_ending(telemetry::Console& console, ProcessState& process) {
  using enum Signals::Request;
  for (auto request = process.signals.wait(); request != kStop; request = process.signals.wait()) {
    if (request == kReload) static_cast<void>(console.reload());  // it logs the outcome
    if (request == kRestart) break;
    if (request != kHandOver) continue;
    const Status tried = process.reexec.try_successor(process.signals);
    process.upgrades.tried(tried);
    if (tried) return Ending::kHandOver;
    if (tried.failed_with(Errc::kInterrupted)) break;
    log::error("not handing over, so this daemon goes on: {}", tried.error().message);
  }
  return process.signals.restarting() && process.bundle.check() ? Ending::kRestart : Ending::kFinal;
}

Result<Ending> serve(const Configuration& configuration, const FrontendHandle& frontend_handle, ProcessState& process,
                     DirectStarter start_direct) {
  ServiceNotifier& notifier = process.notifier;
  const Settings& settings = configuration.settings;
  // A port, a token or a log that can't be had must not cost a mount that exists already, or that a boot waits for.
  const bool best_effort = process.bundle.inherited() || !settings.unit.empty();
  SW_ASSIGN(const auto outbox, open_outbox(settings, frontend_handle, best_effort));
  auto awaited = await_filer(settings, process, process.bundle.inherited() ? frontend_handle.frontend.get() : nullptr);
  if (awaited.failed_with(Errc::kInterrupted)) return abandon(process);
  SW_ASSIGN(ReachedFiler reached, std::move(awaited));
  Filer& filer = *reached.client;
  VfsOptions opening = settings.vfs;
  opening.read_only |= settings.mount_flags.read_only();
  SW_ASSIGN(const Entry root, open_root(filer, opening, frontend_handle.covered));
  ClientOptions options = settings.client_options();
  options.disk_cache.mount_point = frontend_handle.mount_point;
  SW_ASSIGN(const auto client, Client::create(process.env, options, std::move(reached.client), start_direct));
  process.reexec.save(configuration);
  const bool resumes = process.bundle.inherited();
  const dev_t inherited_device = inherited_fuse_device(process.bundle);
  const handover::RestoredState restored_state{frontend_handle.is_fuse() ? &process.bundle.store() : nullptr,
                                               process.bundle.saved()};
  const Vfs::Dependencies dependencies{
      filer,   client->fetcher(), client->cache(), client->write_back(), *frontend_handle.frontend,
      *outbox, process.env.clock};
  Vfs vfs(settings.vfs, dependencies, root, settings.placement.collection, restored_state);

  MountStatus provider({frontend_handle.name(), frontend_handle.frontend->kind(), settings, vfs, *client,
                        process.bundle.role() == Role::kFallback,
                        [&] { return reload(process.env, configuration, notifier.reread()); },
                        [&] { return process.upgrades.request(); }});
  SW_ASSIGN(const auto console, telemetry::Console::start(settings.ops, provider, *outbox, best_effort));

  std::atomic<bool> gone = false;
  SW_TRY(frontend_handle.frontend->start(vfs, [&gone] {
    gone = true;
    Signals::request_stop();
  }));
  const std::string point = frontend_handle.mount_point.string();
  const std::string what = fmt::format("filer {} (SeaweedFS {})", reached.address.grpc, filer.settings().version);
  const std::string status = !frontend_handle.is_fuse() ? fmt::format("serving {} to the seaweedvfs module", what)
                                                        : fmt::format("mounted {} on {}", what, point);
  const dev_t device = resumes ? inherited_device : host::mount_on(point).value_or(host::Mount()).device;
  provider.mounted_as(device);
  console->set_serving(true);
  notifier.ready(status, device);
  log::info("{}{}", resumes ? "took over: " : "", status);

  // Only a warning, since reads work, and the missing servers may be about to start.
  const std::jthread placement_check = start_thread<std::jthread>([&](const std::stop_token& stop) {
    const InterruptScope scope(stop);
    if (settings.vfs.read_only) return;
    if (const Status met = check_placement(options, filer, client->http()); !met)
      log::warning("{}", met.error().message);
  });

  const Ending ending = await_ending(*console, process);
  console->set_serving(false);
  if (ending != Ending::kFinal && !gone) {
    log::info("handing over to the next daemon");
    outbox->shorten_drain_timeout(kDrainTimeoutAtHandOver);
    frontend_handle.frontend->hand_over();
    return ending;
  }
  process.bundle.give_up();
  notifier.stopping();
  if (gone) notifier.forget_options();
  const Status stopped = frontend_handle.frontend->stop();
  if (frontend_handle.is_fuse()) log::info("unmounted {}", point);
  // The kernel does not wait for its last releases to be read before it ends a connection.
  const Status finished = vfs.finish(gone ? Status() : Error{Errc::kInterrupted, "the daemon was stopped"});
  SW_TRY(finished);
  SW_TRY(stopped);
  return Ending::kFinal;
}

// A unit that starts again with nothing inherited finds its predecessor's dead mount. That stays until the filer
// answers, or programs would write to the directory beneath. False if this daemon is not needed.
Result<bool> clear_the_way(const Settings& settings, ProcessState& process) {
  const auto reached = await_filer(settings, process);
  const bool stopped = reached.failed_with(Errc::kInterrupted);
  if (!stopped) SW_TRY(reached);
  host::detach_dead_mount(settings.mount_point);
  // The next use of an automount starts a daemon of its own.
  const auto below = host::mount_on(settings.mount_point);
  return !stopped && !process.notifier.dismissed() && (!below || below->type != "autofs");
}

Ending stand_down() {
  constexpr std::string_view kReason = "nothing to mount: it has been unmounted, or is left to an automount";
  log::info("{}", kReason);
  service::ready(kReason);
  return Ending::kFinal;
}

// A running daemon asks whether this one could take its mount over.
Status stand_trial(const OptionValues& flags, ProcessState& process) {
  SW_TRY(process.bundle.read());
  const auto configured = process.notifier.configure(flags, false);
  SW_ASSIGN(const Configuration configuration,
            process.notifier.dismissed() ? process.reexec.earlier_configuration() : configured);
  SW_TRY(configuration.settings.check());
  SW_TRY(process.reexec.check(configuration.settings));
  SW_TRY(read_security(process.env, configuration.settings.security_file));
  SW_TRY(reach_filer(process.env, configuration.settings.client_options()));
  Reexec::pass_trial();
  return {};
}

// Lets go of an inherited mount that can't be served, so that a new one is made.
Status read_bundle(ProcessState& process) {
  Status read = process.bundle.read();
  const bool predecessor_might =
      process.bundle.role() != Role::kFallback && process.bundle.descriptors().contains(host::kProgram);
  if (read || predecessor_might) return read;
  log::error("cannot take the mount over: {}", read.error().message);
  process.bundle.give_up();
  return {};
}

Result<Ending> run(int argc, const char* const* argv, ProcessState& process, DirectStarter start_direct) {
  ServiceNotifier& notifier = process.notifier;
  handover::Bundle& bundle = process.bundle;
  SW_ASSIGN(const auto flags, known_options().read_command_line(argc, argv));
  if (!flags) return Ending::kFinal;
  if (bundle.role() == Role::kTrial) {
    SW_TRY(stand_trial(*flags, process));
    return Ending::kFinal;
  }
  const auto configured = notifier.configure(*flags, true);
  UniqueFd handed = notifier.take_mount_point();
  if (handed || !bundle.inherited()) bundle.give_up();  // a helper wants a new mount
  if (bundle.unmounted()) {
    abandon(process);
    return stand_down();
  }
  if (bundle.inherited()) SW_TRY(read_bundle(process));
  // A mount that was dismissed can still have open files, or bind mounts.
  const bool as_before = bundle.inherited() && (bundle.role() == Role::kFallback || notifier.dismissed());
  SW_ASSIGN(Configuration configuration, as_before ? process.reexec.earlier_configuration() : configured);
  Settings& settings = configuration.settings;
  log::set_level(settings.log_level);
  for (const std::string& warning : configuration.warnings) log::warning("{}", warning);
  if (!bundle.inherited() && notifier.dismissed()) return stand_down();
  SW_TRY(settings.check());
  if (bundle.inherited()) SW_TRY(process.reexec.check(settings));
  settings.vfs.memory = settings.metadata_bytes() - settings.block_sums_bytes() - settings.manifest_cache_bytes();
  const bool by_fuse = settings.frontend_to_serve() == FrontendKind::kFuse;
  settings.vfs.acls = settings.enforces_acls();
  if (!by_fuse) settings.vfs.retry_time = std::min(settings.vfs.retry_time, kMaxModuleRetry);
  // Left to itself, malloc keeps freed buffers of many megabytes for each thread.
  ::mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  // With several heaps, the room that forgotten nodes leave in one is of no use to the threads of another, and the
  // budget is overrun by half. Reads take their small blocks from each thread's own cache, without this heap's lock.
  ::mallopt(M_ARENA_MAX, 1);

  const service::Watchdog watchdog;
  SW_TRY(read_security(process.env, settings.security_file));
  if (by_fuse && !handed && !bundle.inherited() && !settings.unit.empty()) {
    SW_TRY(notifier.starting(configuration));
    SW_ASSIGN(const bool needed, clear_the_way(settings, process));
    if (!needed) return stand_down();
  }
  SW_ASSIGN(const FrontendHandle frontend_handle, open_frontend(settings, std::move(handed), bundle));
  SW_TRY(notifier.starting(configuration, inherited_fuse_device(bundle)));
  return serve(configuration, frontend_handle, process, start_direct);
}

// For sw-rdma-ctl, when nothing is mounted: prints the findings as one line of JSON.
Status play_doctor(int argc, const char* const* argv) {
  SW_ASSIGN(const auto flags, known_options().read_command_line(argc, argv));
  if (!flags) return {};
  SW_ASSIGN(const Configuration configuration, Configuration::load(*flags, kDefaultConfigFile));
  SW_TRY(configuration.settings.check());
  log::set_level(log::Level::kError);
  std::signal(SIGPIPE, SIG_IGN);
  Env env;
  SW_TRY(read_security(env, configuration.settings.security_file));
  fmt::print("{}", telemetry::to_line(doctor::examine(env, configuration.settings, nullptr)));
  return {};
}

}  // namespace

int run_daemon(int argc, const char* const* argv, DirectStarter start_direct) {
  if (argc > 1 && std::string_view(argv[1]) == "doctor") {
    const Status examined = play_doctor(argc - 1, argv + 1);
    return examined ? 0 : log::report_fatal("sw-rdma-kd", examined.error());
  }
  ProcessState process({argv, static_cast<std::size_t>(argc)});
  Result<Ending> ending = run(argc, argv, process, start_direct);
  if (ending && *ending == Ending::kRestart) return kRestartStatus;
  const bool hands_over = ending && *ending == Ending::kHandOver;
  if (hands_over) ending = process.reexec.become_successor();
  if (!ending && (hands_over || process.bundle.inherited())) {
    if (hands_over || process.bundle.role() != Role::kFallback) {
      log::error("the earlier daemon goes on, since the new one can't start: {}", ending.error().message);
      ending = process.reexec.become_predecessor();
    }
    // Any other kind of error would have systemd stop trying, and let go of the mount.
    ending = Error{Errc::kIo, ending.error().message};
  }
  const Status status = ending ? Status() : ending.error();
  const int exit_status = status ? 0 : log::report_fatal("sw-rdma-kd", status.error());
  process.notifier.ended(status);
  return exit_status;
}

}  // namespace sw
