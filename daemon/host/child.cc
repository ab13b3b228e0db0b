#include "daemon/host/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "common/base/parse.h"
#include "daemon/host/descriptors.h"

namespace sw::host {
namespace {

constexpr const char* kDefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
constexpr std::size_t kMaxComplaintLength = 2048;

// The caller's PATH may be missing, or lack the sbin directories.
std::string locate(const std::string& program) {
  if (program.find('/') != std::string::npos) return program;
  const char* const given = std::getenv("PATH");
  for (const std::string& directory :
       split_list(fmt::format("{}:{}", given == nullptr ? "" : given, kDefaultPath), ':')) {
    std::string path = fmt::format("{}/{}", directory, program);
    if (path.starts_with('/') && ::access(path.c_str(), X_OK) == 0) return path;
  }
  return "/usr/bin/" + program;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

}  // namespace

Result<Child> Child::start(const Command& command, const Extras& extras) {
  UniqueFd output(::memfd_create("output", MFD_CLOEXEC));
  SW_ASSIGN(Child child, spawn(command, output.get(), false, extras));
  child.output_ = std::move(output);
  return child;
}

Result<Child> Child::start_daemon(const Command& command, int log) {
  return spawn(command, log, true, {});
}

Result<Child> Child::start_logging(const Command& command, int log, const Extras& extras) {
  return spawn(command, log, false, extras);
}

Result<Child> Child::spawn(Command command, int output, bool detached, Extras extras) {
  const std::string program = locate(command.front());

  posix_spawn_file_actions_t files{};
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Copies, above the numbers that are being given out.
  std::vector<UniqueFd> sources;
  std::string list;
  for (int number = STDERR_FILENO + 1; const auto& [name, fd] : extras.descriptors) {
    const UniqueFd& source = sources.emplace_back(::fcntl(fd, F_DUPFD_CLOEXEC, extras.next_number()));
    ::posix_spawn_file_actions_adddup2(&files, source.get(), number);
    list += fmt::format("{}:{},", name, number++);
  }
  ::posix_spawn_file_actions_addclosefrom_np(&files, extras.next_number());
  if (!list.empty()) extras.variables.push_back(fmt::format("{}={}", kDescriptorsVariable, list));
  extras.variables.push_back(fmt::format("PATH={}", kDefaultPath));
  if (detached) ::posix_spawn_file_actions_addchdir_np(&files, "/");

  posix_spawnattr_t attributes{};
  ::posix_spawnattr_init(&attributes);  // with an empty signal mask
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | (detached ? POSIX_SPAWN_SETSID : 0));

  Child child;
  const int failure = ::posix_spawn(&child.pid_, program.c_str(), &files, &attributes, pointers_to(command).data(),
                                    pointers_to(extras.variables).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (failure != 0) return system_error("cannot run " + program, failure);
  return child;
}

std::optional<int> Child::poll() {
  return reap(WNOHANG);
}

int Child::wait() {
  return reap(0).value_or(1);
}

std::optional<int> Child::reap(int flags) {
  if (int status = 0; !status_ && ::waitpid(pid_, &status, flags) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return status_;
}

void Child::signal(int number) const {
  if (!status_) ::kill(pid_, number);
}

std::string Child::complaint() const {
  std::string text(kMaxComplaintLength, '\0');
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(::pread(output_.get(), text.data(), text.size(), 0), 0)));
  std::ranges::replace(text, '\n', ' ');
  return std::string(trim(text));
}

Status run(const Command& command) {
  SW_ASSIGN(Child child, Child::start(command));
  if (child.wait() != 0) return Error{Errc::kIo, child.complaint()};
  return {};
}

}  // namespace sw::host
