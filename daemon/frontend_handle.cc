#include "daemon/frontend_handle.h"

#include <unistd.h>

#include "common/base/log.h"
#include "daemon/frontend/fuse/fuse_mount.h"
#include "daemon/frontend/kmod/module_frontend.h"
#include "daemon/settings/configuration.h"

namespace sw {
namespace {

Metadata plain_directory() {
  return {.kind = FileKind::kDirectory, .permissions = 0755, .uid = ::geteuid(), .gid = ::getegid()};
}

Result<FrontendHandle> open_module(const Settings& settings, UniqueFd handed, handover::Bundle& bundle) {
  FrontendHandle frontend_handle{.covered = plain_directory()};
  if (handed) {
    SW_ASSIGN(frontend_handle.covered, fuse::directory_metadata(handed.get()));
  }
  SW_ASSIGN(
      frontend_handle.frontend,
      kmod::make_module_frontend(
          {.device_fd = settings.device_fd, .state_dir = settings.state_dir, .io_uring = settings.io_uring}, bundle));
  return frontend_handle;
}

Result<fuse::MountPoint> mount_point_of(const Settings& settings, UniqueFd handed, const handover::Bundle& bundle) {
  if (handed) return fuse::MountPoint::adopt(settings.mount_point, std::move(handed));
  if (!bundle.inherited()) return fuse::MountPoint::check(settings.mount_point);
  return fuse::MountPoint{bundle.saved().fuse_mount.at(0).point(), plain_directory()};
}

Result<FrontendHandle> open_fuse(const Settings& settings, UniqueFd handed, handover::Bundle& bundle) {
  if (settings.io_uring) log::info("--io-uring is for the module; FUSE uses its plain transport");
  SW_ASSIGN(auto point, mount_point_of(settings, std::move(handed), bundle));
  FrontendHandle frontend_handle{.covered = point.covered, .mount_point = point.path};
  const std::string source = settings.fsname.empty() ? describe_tree(settings) : settings.fsname;
  frontend_handle.frontend = fuse::make_fuse_mount(
      {std::move(point), source, settings.allow_other, settings.mount_flags, settings.memory_budget}, bundle);
  return frontend_handle;
}

}  // namespace

Result<FrontendHandle> open_frontend(const Settings& settings, UniqueFd handed, handover::Bundle& bundle) {
  if (settings.frontend_to_serve() == FrontendKind::kModule) return open_module(settings, std::move(handed), bundle);
  return open_fuse(settings, std::move(handed), bundle);
}

}  // namespace sw
