#include "common/base/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/base/unique_fd.h"

namespace sw::log {
namespace {

namespace fs = std::filesystem;

fs::path name_of_stderr() noexcept {
  std::error_code unknown;
  fs::path name = fs::read_symlink("/proc/self/fd/2", unknown);
  return fs::is_regular_file(name, unknown) && fs::equivalent(name, "/proc/self/fd/2", unknown) ? name : fs::path();
}

// Later, the link would show the name that the file was rotated to.
const fs::path kFirstName = name_of_stderr();

}  // namespace

Status reopen() {
  if (kFirstName.empty()) return {};
  std::error_code unknown;
  const bool stdout_too = fs::equivalent("/proc/self/fd/1", "/proc/self/fd/2", unknown);
  const UniqueFd file(::open(kFirstName.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0640));
  if (!file || ::dup2(file.get(), STDERR_FILENO) < 0) {
    return system_error("cannot reopen the log " + kFirstName.string(), errno);
  }
  if (stdout_too) ::dup2(file.get(), STDOUT_FILENO);
  return {};
}

}  // namespace sw::log
