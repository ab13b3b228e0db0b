#include "daemon/host/mount_table.h"

#include <fcntl.h>
#include <libmount.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <memory>

#include "common/base/log.h"
#include "common/base/small_file.h"
#include "daemon/host/child.h"

namespace sw::host {
namespace {

const char* or_empty(const char* text) {
  return text == nullptr ? "" : text;
}

void update_user_table(const char* removed, libmnt_fs* added) {
  const std::unique_ptr<libmnt_update, decltype(&::mnt_free_update)> update(::mnt_new_update(), &::mnt_free_update);
  if (::mnt_update_set_fs(update.get(), 0, removed, added) == 0) ::mnt_update_table(update.get(), nullptr);
}

}  // namespace

std::vector<Mount> mounts() {
  const std::unique_ptr<libmnt_table, decltype(&::mnt_unref_table)> table(
      ::mnt_new_table_from_file("/proc/self/mountinfo"), &::mnt_unref_table);
  const std::unique_ptr<libmnt_iter, decltype(&::mnt_free_iter)> cursor(::mnt_new_iter(MNT_ITER_FORWARD),
                                                                        &::mnt_free_iter);
  std::vector<Mount> all;
  for (libmnt_fs* entry = nullptr; ::mnt_table_next_fs(table.get(), cursor.get(), &entry) == 0;) {
    all.push_back({.id = ::mnt_fs_get_id(entry),
                   .device = ::mnt_fs_get_devno(entry),
                   .type = or_empty(::mnt_fs_get_fstype(entry)),
                   .source = or_empty(::mnt_fs_get_source(entry)),
                   .root = or_empty(::mnt_fs_get_root(entry)),
                   .point = or_empty(::mnt_fs_get_target(entry)),
                   .read_only = std::string_view(or_empty(::mnt_fs_get_vfs_options(entry))).starts_with("ro"),
                   .allows_suid = ::mnt_fs_match_options(entry, "+nosuid") == 0,
                   .allows_devices = ::mnt_fs_match_options(entry, "+nodev") == 0});
  }
  return all;
}

std::optional<Mount> mount_on(const std::filesystem::path& point) {
  const std::vector<Mount> all = mounts();
  const auto found = std::ranges::find(all.rbegin(), all.rend(), point, &Mount::point);
  return found == all.rend() ? std::nullopt : std::optional(*found);
}

std::optional<Mount> mount_of(int fd) {
  const auto facts = read_small_file(fmt::format("/proc/self/fdinfo/{}", fd));
  if (!facts) return std::nullopt;
  for (const Mount& mount : mounts()) {
    if (facts->find(fmt::format("mnt_id:\t{}\n", mount.id)) != std::string::npos) return mount;
  }
  return std::nullopt;
}

void ask_for_umount_helper(const Mount& mount, std::string_view user_options) {
  const std::unique_ptr<libmnt_fs, decltype(&::mnt_unref_fs)> entry(::mnt_new_fs(), &::mnt_unref_fs);
  ::mnt_fs_set_source(entry.get(), mount.source.c_str());
  ::mnt_fs_set_target(entry.get(), mount.point.c_str());
  ::mnt_fs_set_fstype(entry.get(), kFuseType);
  ::mnt_fs_set_options(entry.get(), fmt::format("helper={},{}", kFuseType, user_options).c_str());
  update_user_table(mount.point.c_str(), nullptr);  // a daemon that unmounted by itself has left its line
  update_user_table(nullptr, entry.get());
}

void detach_dead_mount(const std::filesystem::path& point) {
  const auto mount = mount_on(point);
  if (!mount || mount->type != kFuseType) return;
  struct statx status{};
  if (::statx(AT_FDCWD, point.c_str(), AT_STATX_FORCE_SYNC, STATX_MODE, &status) == 0 || errno != ENOTCONN) return;
  if (::umount2(point.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) == 0) {
    log::info("removed the mount that a dead daemon left on {}", point.string());
  }
}

void detach_mount(const std::filesystem::path& point, dev_t device) {
  const auto mount = mount_on(point);
  if (!mount || mount->device != device) return;
  if (::umount2(point.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) == 0 || errno != EPERM) return;
  if (const Status done = run({"fusermount3", "-u", "-z", "--", point}); !done) {
    log::warning("cannot unmount {}: {}", point.string(), done.error().message);
  }
}

std::filesystem::path backing_device_directory(dev_t device) {
  return fmt::format("/sys/class/bdi/{}:{}", major(device), minor(device));
}

}  // namespace sw::host
