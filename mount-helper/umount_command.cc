#include <poll.h>
#include <sys/syscall.h>

#include "daemon/host/child.h"
#include "daemon/host/mount_table.h"
#include "daemon/host/record.h"
#include "mount-helper/commands.h"
#include "mount-helper/fuse_mounting.h"
#include "mount-helper/launcher.h"
#include "mount-helper/waiting.h"

namespace sw::helper {
namespace {

using namespace std::chrono_literals;

// Where /sys does not tell, a daemon that has not begun to stop by then still has users.
constexpr Duration kTimeToNotice = 5s;

// For a daemon that is still starting.
constexpr Duration kTimeToGiveUp = 30s;

// A process outlasts its record by a moment.
Status await_exit(const UniqueFd& process) {
  pollfd ended{.fd = process.get(), .events = POLLIN};
  if (process) ::poll(&ended, 1, static_cast<int>(kTimeToNotice / 1ms));
  return {};
}

Status await_end(const host::Unit& unit, dev_t device, const UniqueFd& process) {
  const Instant noticed = after(kTimeToNotice);
  while (true) {
    const auto daemon = host::read_record(unit.record_file());
    if (!daemon || daemon->record.device != device) return await_exit(process);
    if (!daemon->record.failure.empty()) {
      return fail(Errc::kIo, "unmounted, but {}; see {}", daemon->record.failure, log_of(unit));
    }
    if (!daemon->running) return {};
    if (daemon->record.phase == host::Record::Phase::kServing && system_clock().now() > noticed) return {};
    SW_TRY(pause_before(Instant::max(), "the daemon to store the last writes; it carries on"));
  }
}

}  // namespace

Status umount_command(const Arguments& arguments) {
  if (arguments.operands.size() != 1) return fail(Errc::kInvalid, "give one mount point; see --help");
  const std::string& point = arguments.operands.front();
  const auto mount = host::mount_on(point);
  const auto daemon = mount ? host::find_fuse_daemon(mount->device) : std::nullopt;
  const UniqueFd process(daemon ? static_cast<int>(::syscall(SYS_pidfd_open, daemon->pid, 0)) : -1);

  host::Command command = {"umount", "--internal-only"};
  if (!arguments.switches.empty()) command.push_back("-" + arguments.switches);
  command.insert(command.end(), {"--", point});
  SW_ASSIGN(host::Child umount, host::Child::start(command));
  if (umount.wait() != 0) return Error{Errc::kIo, umount.complaint()};

  if (!daemon) return dismiss_successors(point, after(kTimeToGiveUp));
  std::error_code unknown;
  if (std::filesystem::exists(host::backing_device_directory(mount->device), unknown)) return {};
  SW_ASSIGN(const auto unit, host::Unit::parse(last_value(daemon->record.options, "unit").value_or("")));
  return await_end(unit, mount->device, process);
}

}  // namespace sw::helper
