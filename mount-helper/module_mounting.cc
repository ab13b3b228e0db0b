#include "mount-helper/module_mounting.h"

#include <fcntl.h>

#include <csignal>

#include "daemon/host/child.h"
#include "mount-helper/launcher.h"
#include "mount-helper/module_mount.h"

namespace sw::helper {
namespace {

using Step = Choice::Step;

// It declares no alias, so nothing loads it by itself. Most hosts don't have it, and the view shows that.
void load_module(const Settings& settings) {
  if (host::ModuleState::read()) return;
  host::Command command = {"modprobe", "--quiet", "seaweedvfs"};
  if (settings.vfs.distributed_locks) command.emplace_back("distributed_locks=1");
  std::ignore = host::run(command);
}

// Without udev or systemd, the device appears only once FUSE is loaded.
bool find_fuse(const Job& job) {
  if (host::check_fuse_device()) return true;
  const bool may_load = !job.fake && job.settings().frontend == FrontendKind::kAuto;
  return may_load && host::run({"modprobe", "--quiet", "fuse"}) && host::check_fuse_device();
}

std::optional<host::FoundRecord> module_daemon(const Settings& settings) {
  auto seen = host::read_record(host::module_record_file(settings.state_dir));
  return seen ? std::optional(*std::move(seen)) : std::nullopt;
}

bool daemon_runs(const Settings& settings) {
  const auto daemon = module_daemon(settings);
  return daemon && daemon->running;
}

ModuleView::Device try_device() {
  if (UniqueFd(::open("/dev/seaweedvfs", O_RDWR | O_CLOEXEC))) return ModuleView::Device::kFree;
  return errno == EBUSY ? ModuleView::Device::kHeld : ModuleView::Device::kUnusable;
}

ModuleView look(const Settings& settings, const HelperLocks& locks, bool has_fuse) {
  ModuleView view{.daemon = module_daemon(settings),
                  .awaited = locks.others_await_daemon(),
                  .sandboxed = systemd_serves_us(),
                  .has_fuse = has_fuse};
  view.device = view.daemon && view.daemon->running ? ModuleView::Device::kHeld : try_device();
  view.module = host::ModuleState::read();
  return view;
}

std::optional<host::Unit> unit_of(const host::Record& record) {
  auto unit = host::Unit::parse(last_value(record.options, "unit").value_or(""));
  return unit ? std::optional(*std::move(unit)) : std::nullopt;
}

// Other helpers may go ahead as soon as the daemon has said what it will serve.
Status start_daemon(const Job& job, const host::Unit& unit, HelperLocks& locks) {
  locks.await_daemon();
  return launch(unit, overlay(job.handed, {{"frontend", "kmod"}, {"mount", ""}}), job.directory.get(), job.deadline(),
                [&] {
                  if (daemon_runs(job.settings())) locks.release_module();
                });
}

// To systemd, an exit after SIGTERM is a clean one.
Status stop_daemon(const Job& job, const host::FoundRecord& daemon) {
  ::kill(daemon.pid, SIGTERM);
  SW_TRY(wait_until([&] { return !daemon_runs(job.settings()); }, job.deadline(), "the module's idle daemon to end"));
  if (const auto unit = unit_of(daemon.record)) ::unlink(unit->options_file().c_str());
  return {};
}

}  // namespace

Result<Outcome> try_module(const Job& job, HelperLocks& locks) {
  const Settings& settings = job.settings();
  // A mount that is not for the module neither loads it nor opens its device, which a starting daemon may need.
  const ModuleView glance{.daemon = module_daemon(settings), .has_fuse = find_fuse(job)};
  const bool possible = !need_for_fuse(job.wanted) && call_for_module(job.wanted, glance);
  const host::Unit own_unit = host::Unit::for_module(settings.filers.front().grpc);
  const Instant give_up = job.deadline();
  if (possible && !job.fake) load_module(settings);
  for (bool started = false;;) {
    if (possible) SW_TRY(locks.take_module(job.deadline()));
    const ModuleView view = possible ? look(settings, locks, glance.has_fuse) : glance;
    SW_ASSIGN(const Choice choice, choose_frontend(job.wanted, view));
    if (choice.step == Step::kFuse) {
      locks.release_module();
      return Outcome{FrontendKind::kFuse, choice.reason};
    }
    const bool joins = choice.step == Step::kMount || choice.step == Step::kWait;
    Outcome outcome{FrontendKind::kModule, *call_for_module(job.wanted, view),
                    joins ? unit_of(view.daemon->record) : own_unit};
    if (job.fake) return outcome;

    if (choice.step == Step::kMount) {
      SW_ASSIGN(const Settings served, served_tree(view.daemon->record.options));
      SW_TRY(mount_module(job, served.vfs.root));
      return outcome;
    }
    if (choice.step == Step::kWait) {
      locks.await_daemon();
      locks.release_module();
      SW_TRY(pause_before(give_up, choice.reason));
    } else if (started) {
      return fail(Errc::kIo, "the module's daemon ended or changed just after its start; see {}", log_of(own_unit));
    } else if (choice.step == Step::kStopDaemon) {
      SW_TRY(stop_daemon(job, *view.daemon));
    } else {
      SW_TRY(start_daemon(job, own_unit, locks));
      started = true;
    }
  }
}

}  // namespace sw::helper
