#include "daemon/frontend/fuse/connection.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <tuple>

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

void reject_requests(int clone, std::vector<std::string>& kept) {
  constexpr int kMaxAtOnce = 4096;  // callers may come straight back
  std::string buffer(kRequestBytes, '\0');
  const int flags = ::fcntl(clone, F_GETFL);
  ::fcntl(clone, F_SETFL, flags | O_NONBLOCK);
  for (int count = 0; count < kMaxAtOnce; ++count) {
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

bool prune(int connection, std::span<std::uint64_t> numbers) {
  constexpr std::int32_t kNotifyPrune = 9;  // newer than libfuse 3.14 and its headers
  struct {
    fuse_out_header header;
    std::uint32_t count;
    std::array<std::uint32_t, 3> spare;
  } start{};
  const std::array pieces = {iovec{&start, sizeof start}, iovec{numbers.data(), numbers.size_bytes()}};
  start.header = {.len = static_cast<std::uint32_t>(sizeof start + pieces[1].iov_len), .error = kNotifyPrune};
  start.count = static_cast<std::uint32_t>(numbers.size());
  return ::writev(connection, pieces.data(), pieces.size()) >= 0 || errno != EINVAL;
}

void store_pages(int connection, std::uint64_t node, std::span<const Bytes> pieces) {
  struct {
    fuse_out_header header;
    fuse_notify_store_out store;
  } start{.store = {.nodeid = node, .size = static_cast<std::uint32_t>(total_size(pieces))}};
  start.header = {.len = static_cast<std::uint32_t>(sizeof start) + start.store.size, .error = FUSE_NOTIFY_STORE};
  std::vector<iovec> vectors = {{&start, sizeof start}};
  for (const Bytes piece : pieces) vectors.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
  // What the kernel does not take, it will ask for.
  std::ignore = ::writev(connection, vectors.data(), static_cast<int>(vectors.size()));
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
