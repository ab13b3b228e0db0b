// The mounts that this process sees. Asking never touches a mount, so it can't hang or trigger an automount.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sw::host {

inline constexpr const char* kModuleType = "seaweedvfs";
inline constexpr const char* kFuseType = "fuse.seaweedvfs";

struct Mount {
  int id = 0;
  dev_t device = 0;  // the same for bind mounts of one file system
  std::string type;
  std::string source;
  std::filesystem::path root;  // the directory of the file system that it shows
  std::filesystem::path point;
  bool read_only = false;
  bool allows_suid = false;
  bool allows_devices = false;
};

// Oldest first. Empty if /proc is not mounted.
std::vector<Mount> mounts();

// The latest mount on `point`, which must be absolute and free of symbolic links.
std::optional<Mount> mount_on(const std::filesystem::path& point);

// The mount that an open file is in.
std::optional<Mount> mount_of(int fd);

// Has umount(8) run our helper for this FUSE mount; unless mount(8)'s own table lists it, it is taken for plain "fuse".
// mount(8) then adds no line of its own, so `user_options` must hold what that would, such as _netdev.
void ask_for_umount_helper(const Mount& mount, std::string_view user_options);

// Takes away our FUSE mount on `point` if its daemon has died. This does touch the mount.
void detach_dead_mount(const std::filesystem::path& point);

// Takes away the mount on `point` if it has this device, with fusermount3 for a user who may not. Never waits for its
// users, and does not touch it.
void detach_mount(const std::filesystem::path& point, dev_t device);

// Where the kernel keeps the settings of a FUSE file system, for as long as anything uses it.
std::filesystem::path backing_device_directory(dev_t device);

}  // namespace sw::host
