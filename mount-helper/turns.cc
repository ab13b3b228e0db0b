#include "mount-helper/turns.h"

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

Result<Turns> Turns::open() {
  const std::filesystem::path folder = host::kUnitsDir;
  ::mkdir(folder.parent_path().c_str(), 0755);
  ::mkdir(folder.c_str(), 0700);
  Turns turns;
  turns.file_.reset(::open((folder / "turns").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!turns.file_) {
    return fail(Errc::kIo, "{}; mount a tmpfs on /run",
                system_error("cannot write in " + folder.string(), errno).message);
  }
  return turns;
}

Status Turns::take_mount_point(const std::filesystem::path& point, Instant give_up) {
  const off_t byte = kFirstMountPoint + static_cast<off_t>(stable_hash(point.native()) >> 2);
  return wait_until([&] { return set(F_WRLCK, byte); }, give_up, "another mount on " + point.string());
}

Status Turns::take_module(Instant give_up) {
  return wait_until([&] { return set(F_WRLCK, kModule); }, give_up, "another mount that uses the module");
}

void Turns::release_module() {
  set(F_UNLCK, kModule);
}

void Turns::await_daemon() {
  set(F_RDLCK, kDaemon);
}

bool Turns::others_await_daemon() const {
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = kDaemon, .l_len = 1};
  return ::fcntl(file_.get(), F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

bool Turns::set(short type, off_t byte) {
  const struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return ::fcntl(file_.get(), F_OFD_SETLK, &range) == 0;
}

}  // namespace sw::helper
