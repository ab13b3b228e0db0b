#include "daemon/frontend/fuse/mount_point.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "common/base/log.h"
#include "daemon/host/mount_table.h"

namespace sw::fuse {
namespace {

// Without asking the file system, which might be a FUSE mount that hangs.
int cached_status(const std::filesystem::path& path, struct statx& status) {
  return ::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_MNT_ID, &status) == 0 ? 0
                                                                                                             : errno;
}

// Mounting over a container's volume or an automount point is normal; hiding another such mount is a mistake.
bool is_root_of_fuse_mount(const struct statx& status) {
  if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0) return false;
  return std::ranges::any_of(host::mounts(), [&](const host::Mount& mount) {
    return std::cmp_equal(mount.id, status.stx_mnt_id) &&
           (mount.type.starts_with("fuse") || mount.type == host::kModuleType);
  });
}

Status check_device() {
  if (UniqueFd(::open("/dev/fuse", O_RDWR | O_CLOEXEC))) return {};
  const int failure = errno;
  const char* const cure = failure == EACCES ? "run as root, or let this user read and write it"
                                             : "run 'modprobe fuse', or give the container --device /dev/fuse";
  return fail(Errc::kIo, "{}; {}", system_error("no FUSE: cannot open /dev/fuse", failure).message, cure);
}

}  // namespace

Result<MountPoint> MountPoint::check(const std::filesystem::path& given) {
  const std::string name = given.string();
  struct statx status{};
  const int failure = cached_status(given, status);
  if (failure == ENOENT) return fail(Errc::kIo, "mount point {0} does not exist; create it with 'mkdir -p {0}'", name);
  if (failure != 0 && failure != ENOTCONN) {
    return fail(Errc::kIo, "{}; give a directory that this user can reach",
                system_error("mount point " + name, failure).message);
  }
  if (failure == 0 && !S_ISDIR(status.stx_mode)) {
    return fail(Errc::kIo, "mount point {} is not a directory; give an empty one", name);
  }
  if (failure == ENOTCONN || is_root_of_fuse_mount(status)) {
    return fail(Errc::kBusy, "mount point {0} is busy: something is already mounted there; run 'umount {0}' first",
                name);
  }
  std::error_code problem;
  const std::filesystem::path path = std::filesystem::canonical(given, problem);
  if (problem) return system_error("mount point " + name, problem.value());
  return adopt(path, UniqueFd(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)));
}

Result<MountPoint> MountPoint::adopt(std::filesystem::path path, UniqueFd directory) {
  SW_TRY(check_device());
  SW_ASSIGN(Metadata covered, directory_metadata(directory.get()));
  return MountPoint{std::move(path), std::move(covered), std::move(directory)};
}

void MountPoint::set_read_ahead(std::uint64_t bytes) const {
  const auto mount = host::mount_on(path);
  // If the mount has gone already, the device here is somebody else's.
  if (!mount || mount->type != host::kFuseType) return;
  const std::filesystem::path setting = host::backing_device_directory(mount->device) / "read_ahead_kb";
  if (!(std::ofstream(setting) << bytes / kKiB << std::flush)) {
    log::debug("cannot write {}; the kernel's read-ahead stays at its default", setting.string());
  }
}

Result<Metadata> directory_metadata(int fd) {
  struct statx status{};
  if (::statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &status) != 0) {
    return system_error("cannot examine the mount point", errno);
  }
  const Timestamp time{status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec};
  return Metadata{.kind = FileKind::kDirectory,
                  .permissions = static_cast<std::uint16_t>(status.stx_mode & 07777),
                  .uid = status.stx_uid,
                  .gid = status.stx_gid,
                  .modified = time,
                  .changed = time,
                  .accessed = time};
}

}  // namespace sw::fuse
