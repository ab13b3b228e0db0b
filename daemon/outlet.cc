#include "daemon/outlet.h"

#include <unistd.h>

#include "common/base/log.h"
#include "daemon/frontend/fuse/fuse_mount.h"
#include "daemon/frontend/kmod/module_frontend.h"
#include "daemon/settings/configuration.h"

namespace sw {
namespace {

Metadata plain_folder() {
  return {.kind = FileKind::kDirectory, .permissions = 0755, .uid = ::geteuid(), .gid = ::getegid()};
}

Result<Outlet> open_module(const Settings& settings, UniqueFd handed, handover::Estate& estate) {
  Outlet outlet{.covered = plain_folder()};
  if (handed) {
    SW_ASSIGN(outlet.covered, fuse::folder_metadata(handed.get()));
  }
  SW_ASSIGN(
      outlet.frontend,
      kmod::make_module_frontend(
          {.device_fd = settings.device_fd, .state_dir = settings.state_dir, .io_uring = settings.io_uring}, estate));
  return outlet;
}

Result<fuse::MountPoint> mount_point_of(const Settings& settings, UniqueFd handed, const handover::Estate& estate) {
  if (handed) return fuse::MountPoint::adopt(settings.mount_point, std::move(handed));
  if (!estate.inherited()) return fuse::MountPoint::check(settings.mount_point);
  return fuse::MountPoint{estate.saved().fuse_mount.at(0).point, plain_folder()};
}

Result<Outlet> open_fuse(const Settings& settings, UniqueFd handed, handover::Estate& estate) {
  if (settings.io_uring) log::info("--io-uring is for the module; FUSE uses its plain transport");
  SW_ASSIGN(auto point, mount_point_of(settings, std::move(handed), estate));
  Outlet outlet{.covered = point.covered, .mount_point = point.path};
  const std::string source = settings.fsname.empty() ? describe_tree(settings) : settings.fsname;
  outlet.frontend = fuse::make_fuse_mount(
      {std::move(point), source, settings.allow_other, settings.mount_flags, settings.memory_budget}, estate);
  return outlet;
}

}  // namespace

Result<Outlet> open_outlet(const Settings& settings, UniqueFd handed, handover::Estate& estate) {
  if (settings.mount_point.empty()) return open_module(settings, std::move(handed), estate);
  return open_fuse(settings, std::move(handed), estate);
}

}  // namespace sw
