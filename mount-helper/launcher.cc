#include "mount-helper/launcher.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "common/base/small_file.h"
#include "daemon/host/child.h"
#include "daemon/host/helper_socket.h"
#include "daemon/host/record.h"
#include "mount-helper/supervisor.h"
#include "mount-helper/waiting.h"

namespace sw::helper {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kLogDir = "/var/log/seaweedfs-vfs";
constexpr Duration kTimeToStop = 10s;

fs::path own_program() {
  std::error_code unknown;
  return fs::read_symlink("/proc/self/exe", unknown);
}

// The build directory, an installation that was moved, and the one that was configured.
fs::path daemon_program() {
  std::error_code unknown;
  const fs::path here = own_program().parent_path();
  for (const fs::path& directory : {here, here.parent_path() / "bin"}) {
    if (directory.is_absolute() && fs::exists(directory / "sw-rdma-kd", unknown)) return directory / "sw-rdma-kd";
  }
  return SW_BINDIR "/sw-rdma-kd";
}

// A container's /var may be read-only.
fs::path log_file(const host::Unit& unit) {
  return fs::path(::access(kLogDir, W_OK) == 0 ? kLogDir : host::kUnitsDir) / unit.log_file_name();
}

// RDMA pins its buffers. Only a privileged helper can lift the hard limit.
void allow_pinning() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  if (::setrlimit(RLIMIT_MEMLOCK, &limit) == 0 || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_MEMLOCK, &limit);
}

Result<host::Child> spawn_daemon(const host::Unit& unit) {
  std::error_code ignored;
  fs::create_directories(kLogDir, ignored);
  const fs::path path = log_file(unit);
  const UniqueFd log(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0640));
  if (!log) return system_error("cannot open the log " + path.string(), errno);
  allow_pinning();
  return host::Child::start_daemon({own_program(), std::string(kSuperviseFlag), daemon_program(), unit.name()},
                                   log.get());
}

host::Command systemctl(const char* verb, const host::Unit& unit) {
  return {"systemctl", "--no-ask-password", verb, "--", unit.name()};
}

// `starter` is the daemon's supervisor, or a systemctl that ends once the daemon is ready.
Status await_report(const host::Unit& unit, host::AwaitedDaemon& daemon, host::Child& starter, Instant give_up,
                    const std::function<void()>& meanwhile) {
  while (true) {
    const std::optional<int> ended = starter.poll();
    const std::optional<Status> report = daemon.poll();
    if (report && !report->failed_with(Errc::kCorrupt)) return *report;
    if (report || ended) {
      const std::string complaint = starter.complaint();
      return fail(Errc::kIo, "the daemon did not start{}; see {}", complaint.empty() ? "" : " (" + complaint + ")",
                  log_of(unit));
    }
    meanwhile();
    SW_TRY(pause_before(give_up, "the daemon to start; see " + log_of(unit)));
  }
}

void end_child(host::Child& child) {
  child.signal(SIGTERM);
  if (!wait_until([&] { return child.poll().has_value(); }, after(kTimeToStop), "")) {
    child.signal(SIGKILL);
    ::kill(-child.pid(), SIGKILL);  // a supervisor leads a group, with its daemon in it
  }
  child.wait();
}

}  // namespace

// systemd would mount in its own namespace, where a caller in another one, or in a chroot, might not see it.
bool systemd_serves_us() {
  std::error_code unknown;
  return fs::is_directory("/run/systemd/system", unknown) &&
         fs::equivalent("/proc/1/ns/mnt", "/proc/self/ns/mnt", unknown) && fs::equivalent("/proc/1/root", "/", unknown);
}

Status launch(const host::Unit& unit, const OptionValues& options, int mount_point, Instant give_up,
              const std::function<void()>& meanwhile) {
  const bool by_systemd = systemd_serves_us();
  host::AwaitedDaemon daemon(unit, mount_point);
  SW_TRY(daemon.listen());
  SW_TRY(replace_small_file(unit.options_file(), host::Record{.options = options}.encode()));

  // "start" would do nothing while the unit's last run is still being cleared away.
  auto starter = by_systemd ? host::Child::start(systemctl("restart", unit)) : spawn_daemon(unit);
  Status outcome = starter ? await_report(unit, daemon, *starter, give_up, meanwhile) : starter.error();
  if (outcome) {
    if (by_systemd) starter->wait();
    return outcome;
  }
  if (starter) end_child(*starter);
  // Otherwise it would be restarted. The reason that matters is in hand already.
  if (by_systemd && host::run(systemctl("stop", unit))) std::ignore = host::run(systemctl("reset-failed", unit));
  ::unlink(unit.options_file().c_str());
  return outcome;
}

std::string log_of(const host::Unit& unit) {
  return systemd_serves_us() ? fmt::format("journalctl -u '{}'", unit.name()) : log_file(unit).string();
}

}  // namespace sw::helper
