// mount.seaweedvfs, which is also mount.fuse.seaweedvfs and umount.fuse.seaweedvfs.
#include <fcntl.h>
#include <sched.h>

#include <filesystem>

#include "common/base/log.h"
#include "common/base/unique_fd.h"
#include "daemon/host/mount_table.h"
#include "mount-helper/commands.h"
#include "mount-helper/supervisor.h"
#include "mount-helper/waiting.h"

namespace sw::helper {
namespace {

// mount(8)'s exit codes.
constexpr int kWrongUse = 1;
constexpr int kFailed = 32;

constexpr std::string_view kUsage = R"(Usage: mount -t seaweedvfs [-sfnv] [-o OPTIONS] SOURCE DIR
       umount DIR

Mounts SeaweedFS by FUSE. The seaweedvfs kernel module is used instead with -o frontend=kmod, while
the seaweed-vfs unit runs, and on a host without FUSE.

SOURCE is the filer's gRPC address, HOST:18888; or HOST:18888:/sub/folder; or none, for the filer
that -o filer= or /etc/seaweedfs-vfs/config names.

  -o OPTIONS  mount(8)'s own, and the flags that `sw-rdma-kd --help` lists, as name=value
  -s          ignore unknown options
  -f          check everything, but mount nothing
  -n          accepted; there is no mtab to leave alone
  -v          name the frontend, the unit and the log
  -N FILE     work in this mount namespace
)";

// A file that took the place of a closed standard stream would get our messages.
void fill_standard_streams() {
  while (true) {
    UniqueFd next(::open("/dev/null", O_RDWR));
    if (!next || next.get() > STDERR_FILENO) return;
    next.release();
  }
}

Status enter_namespace(const std::string& file) {
  if (file.empty()) return {};
  const UniqueFd handle(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!handle || ::setns(handle.get(), CLONE_NEWNS) != 0) return system_error("cannot enter " + file, errno);
  return {};
}

Status run(const std::string& name, std::span<const std::string> words) {
  if (words.size() == 4 && words[1] == kSuperviseFlag) {
    SW_ASSIGN(const auto unit, host::Unit::parse(words[3]));
    return supervise(words[2], unit);
  }
  const bool unmounts = name.starts_with("umount");
  SW_ASSIGN(Arguments arguments, Arguments::parse(words, unmounts ? "flnrv" : "sfnv"));
  if (arguments.has('h') || arguments.has('V')) {
    fmt::print("{}", arguments.has('h') ? kUsage : "mount.seaweedvfs " SW_VERSION "\n");
    return {};
  }
  if (name.ends_with(host::kFuseType)) arguments.type = host::kFuseType;
  fill_standard_streams();
  defer_signals();
  SW_TRY(enter_namespace(arguments.mount_namespace));
  return unmounts ? umount_command(arguments) : mount_command(arguments);
}

}  // namespace
}  // namespace sw::helper

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const std::string name = std::filesystem::path(words.at(0)).filename();
  const sw::Status status = sw::helper::run(name, words);
  if (status) return 0;
  sw::log::report_fatal(name, status.error());
  return status.failed_with(sw::Errc::kInvalid) ? sw::helper::kWrongUse : sw::helper::kFailed;
}
