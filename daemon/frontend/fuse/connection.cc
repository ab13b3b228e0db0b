#include "daemon/frontend/fuse/connection.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {

UniqueFd clone_connection(int connection) {
  UniqueFd clone(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
  auto original = static_cast<std::uint32_t>(connection);
  return clone && ::ioctl(clone.get(), FUSE_DEV_IOC_CLONE, &original) == 0 ? std::move(clone) : UniqueFd();
}

bool answer_with_error(int clone, std::uint64_t request, int error_number) {
  const fuse_out_header reply{.len = sizeof reply, .error = -error_number, .unique = request};
  return ::write(clone, &reply, sizeof reply) > 0;
}

void turn_away(int clone, std::vector<std::string>& kept) {
  constexpr int kMostAtOnce = 4096;  // callers may come straight back
  std::string buffer(kRequestBytes, '\0');
  const int flags = ::fcntl(clone, F_GETFL);
  ::fcntl(clone, F_SETFL, flags | O_NONBLOCK);
  for (int count = 0; count < kMostAtOnce; ++count) {
    const ssize_t length = ::read(clone, buffer.data(), buffer.size());
    if (length < static_cast<ssize_t>(sizeof(fuse_in_header))) break;
    const fuse_in_header header = header_of(as_bytes(buffer));
    const bool releases = header.opcode == FUSE_RELEASE || header.opcode == FUSE_RELEASEDIR;
    const bool needs_answer = header.opcode != FUSE_INIT && header.opcode != FUSE_FORGET &&
                              header.opcode != FUSE_BATCH_FORGET && header.opcode != FUSE_INTERRUPT;
    if (releases || !needs_answer) kept.push_back(buffer.substr(0, static_cast<std::size_t>(length)));
    // An open release would hold up an unmount. The kernel ignores the second answer.
    if (needs_answer) answer_with_error(clone, header.unique, EIO);
  }
  ::fcntl(clone, F_SETFL, flags);
}

// A fork would copy the page tables of all our buffers.
void notify_apart(int connection, int clone, const std::function<void()>& notify) {
  const pid_t child = ::vfork();  // NOLINT(bugprone-unsafe-functions): it runs no program, and we wait anyway
  if (child == 0) {
    ::dup2(connection, clone);
    ::close_range(STDERR_FILENO + 1, static_cast<unsigned>(clone) - 1, 0);
    ::close_range(static_cast<unsigned>(clone) + 1, ~0U, 0);
    notify();
    ::_exit(0);
  }
  if (child < 0) return notify();
  while (::waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace sw::fuse
