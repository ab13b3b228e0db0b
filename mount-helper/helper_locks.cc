#include "mount-helper/helper_locks.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/hash.h"
#include "daemon/host/units.h"
#include "mount-helper/waiting.h"

namespace sw::helper {
namespace {

// Each thing is one byte of an empty file.
constexpr off_t kModule = 0;
constexpr off_t kDaemon = 1;
constexpr off_t kFirstMountPoint = 2;

}  // namespace

Result<HelperLocks> HelperLocks::open() {
  const std::filesystem::path directory = host::kUnitsDir;
  ::mkdir(directory.parent_path().c_str(), 0755);
  ::mkdir(directory.c_str(), 0700);
  HelperLocks locks;
  locks.file_.reset(::open((directory / "turns").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!locks.file_) {
    return fail(Errc::kIo, "{}; mount a tmpfs on /run",
                system_error("cannot write in " + directory.string(), errno).message);
  }
  return locks;
}

Status HelperLocks::take_mount_point(const std::filesystem::path& point, Instant give_up) {
  const off_t byte = kFirstMountPoint + static_cast<off_t>(stable_hash(point.native()) >> 2);
  return wait_until([&] { return set(F_WRLCK, byte); }, give_up, "another mount on " + point.string());
}

Status HelperLocks::take_module(Instant give_up) {
  return wait_until([&] { return set(F_WRLCK, kModule); }, give_up, "another mount that uses the module");
}

void HelperLocks::release_module() {
  set(F_UNLCK, kModule);
}

void HelperLocks::await_daemon() {
  set(F_RDLCK, kDaemon);
}

bool HelperLocks::others_await_daemon() const {
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = kDaemon, .l_len = 1};
  return ::fcntl(file_.get(), F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

bool HelperLocks::set(short type, off_t byte) {
  const struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return ::fcntl(file_.get(), F_OFD_SETLK, &range) == 0;
}

}  // namespace sw::helper
