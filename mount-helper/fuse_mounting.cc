#include "mount-helper/fuse_mounting.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <csignal>

#include "common/base/small_file.h"
#include "daemon/host/mount_table.h"
#include "mount-helper/launcher.h"

namespace sw::helper {
namespace {

// An earlier daemon of this mount point may still be flushing, or serving a bind mount or a file that is open.
host::Unit free_unit(const std::filesystem::path& point) {
  for (int ordinal = 1;; ++ordinal) {
    host::Unit unit = host::Unit::for_fuse(point, ordinal);
    const auto earlier = host::read_record(unit.record_file());
    if (!earlier || !earlier->running) return unit;
  }
}

Result<host::Mount> usable_mount(const std::filesystem::path& point) {
  const auto mount = host::mount_on(point);
  if (!mount || mount->type != host::kFuseType) {
    return fail(Errc::kIo,
                "the daemon's mount does not show here; its unit must not have a mount namespace of its own");
  }
  struct statx status{};
  if (::statx(AT_FDCWD, point.c_str(), AT_STATX_FORCE_SYNC, STATX_MODE, &status) == 0) return *mount;
  const Error failure = system_error("the new mount does not answer", errno);
  ::umount2(point.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
  return failure;
}

}  // namespace

Result<host::Unit> mount_by_fuse(const Job& job) {
  host::Unit unit = free_unit(job.point);
  if (job.fake) return unit;
  const OptionValues options =
      overlay(job.handed, {{"frontend", "fuse"}, {"mount", job.point}, {"fsname", job.source}});
  if (const Status started = launch(unit, options, job.directory.get(), job.deadline()); !started) {
    host::detach_dead_mount(job.point);
    ::unlink(unit.record_file().c_str());
    return started.error();
  }
  const auto usable = usable_mount(job.point);
  if (!usable) return fail(Errc::kIo, "{}; see {}", usable.error().message, log_of(unit));
  host::ask_for_umount_helper(*usable, job.user_options);
  return unit;
}

Status dismiss_successors(const std::filesystem::path& point, Instant give_up) {
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(host::kUnitsDir, ignored)) {
    if (file.path().extension() != ".options") continue;
    const auto handed = host::read_record(file.path());
    if (!handed || last_value(handed->record.options, "mount") != point.string()) continue;
    SW_ASSIGN(const auto unit, host::Unit::parse(file.path().stem().string()));
    const auto daemon = host::read_record(unit.record_file());
    const bool running = daemon && daemon->running;
    if (running && daemon->record.phase != host::Record::Phase::kStarting) continue;
    // One that is taking a mount over ends by itself, once nothing uses that.
    if (running && daemon->record.device != 0) continue;

    ::unlink(file.path().c_str());
    if (running && daemon->pid > 0) ::kill(daemon->pid, SIGTERM);
    const auto gone = [&] {
      const auto seen = host::read_record(unit.record_file());
      return !seen || !seen->running;
    };
    SW_TRY(wait_until(gone, give_up, unit.name() + " to stop"));
    ::unlink(unit.record_file().c_str());
  }
  return {};
}

Status remember_flags(const host::Unit& unit, const std::string& flags) {
  SW_ASSIGN(host::FoundRecord handed, host::read_record(unit.options_file()));
  handed.record.options = overlay(handed.record.options, {{"mount-flags", flags}});
  SW_TRY(replace_small_file(unit.options_file(), handed.record.encode()));
  return {};
}

}  // namespace sw::helper
