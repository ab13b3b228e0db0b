#include "mount-helper/fuse_mounting.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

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
  if (const Status started = launch(unit, options, job.folder.get(), job.deadline()); !started) {
    host::detach_dead_mount(job.point);
    ::unlink(unit.record_file().c_str());
    return started.error();
  }
  const auto usable = usable_mount(job.point);
  if (!usable) return fail(Errc::kIo, "{}; see {}", usable.error().message, log_of(unit));
  host::ask_for_umount_helper(*usable, job.user_options);
  return unit;
}

}  // namespace sw::helper
