// For LD_PRELOAD. Counts the bytes that a program copies within its memory, and those that it has the kernel copy into
// its memory from any descriptor. The counts are kept in the file $SW_COPY_COUNTS, which must hold a Counts.
//
// It sees calls into the C library, from the program and from its other libraries. It does not see a loop, or a copy
// that the compiler has put in line.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

struct Counts {
  std::atomic<std::uint64_t> within_memory;
  std::atomic<std::uint64_t> from_descriptors;
};

// Null while other libraries initialise.
Counts* counts = nullptr;

[[gnu::constructor]] void map_counts() {
  const char* path = std::getenv("SW_COPY_COUNTS");
  const int fd = path != nullptr ? ::open(path, O_RDWR | O_CLOEXEC) : -1;
  void* mapped = ::mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (mapped == MAP_FAILED) {
    std::fputs("copy-counter: set SW_COPY_COUNTS to a writable file of 16 bytes\n", stderr);
    std::_Exit(1);
  }
  ::close(fd);
  counts = static_cast<Counts*>(mapped);
}

void* copied(std::size_t size, void* result) {
  if (counts != nullptr) counts->within_memory += size;
  return result;
}

ssize_t received(ssize_t result) {
  if (counts != nullptr && result > 0) counts->from_descriptors += static_cast<std::uint64_t>(result);
  return result;
}

}  // namespace

// The symbol is named by a label, because the C library's headers rename some of these functions and define others.
#define SW_INTERPOSE(Type, name, parameters, body)                                             \
  Type counted_##name parameters asm(#name);                                                   \
  Type counted_##name parameters {                                                             \
    static auto* const real = reinterpret_cast<Type(*) parameters>(::dlsym(RTLD_NEXT, #name)); \
    return body;                                                                               \
  }

#define SW_COUNT_COPY(name) \
  SW_INTERPOSE(void*, name, (void* to, const void* from, size_t size), copied(size, real(to, from, size)))

#define SW_COUNT_CHECKED_COPY(name)                                                 \
  SW_INTERPOSE(void*, name, (void* to, const void* from, size_t size, size_t room), \
               copied(size, real(to, from, size, room)))

#define SW_COUNT_READ(name, parameters, arguments) SW_INTERPOSE(ssize_t, name, parameters, received(real arguments))

SW_COUNT_COPY(memcpy)
SW_COUNT_COPY(memmove)
SW_COUNT_COPY(mempcpy)
SW_COUNT_CHECKED_COPY(__memcpy_chk)
SW_COUNT_CHECKED_COPY(__memmove_chk)
SW_COUNT_CHECKED_COPY(__mempcpy_chk)

SW_COUNT_READ(read, (int fd, void* to, size_t size), (fd, to, size))
SW_COUNT_READ(__read_chk, (int fd, void* to, size_t size, size_t room), (fd, to, size, room))
SW_COUNT_READ(pread64, (int fd, void* to, size_t size, off_t at), (fd, to, size, at))
SW_COUNT_READ(__pread64_chk, (int fd, void* to, size_t size, off_t at, size_t room), (fd, to, size, at, room))
SW_COUNT_READ(readv, (int fd, const iovec* to, int count), (fd, to, count))
SW_COUNT_READ(preadv64, (int fd, const iovec* to, int count, off_t at), (fd, to, count, at))
SW_COUNT_READ(preadv64v2, (int fd, const iovec* to, int count, off_t at, int flags), (fd, to, count, at, flags))
SW_COUNT_READ(recv, (int fd, void* to, size_t size, int flags), (fd, to, size, flags))
SW_COUNT_READ(__recv_chk, (int fd, void* to, size_t size, size_t room, int flags), (fd, to, size, room, flags))
SW_COUNT_READ(recvfrom, (int fd, void* to, size_t size, int flags, sockaddr* peer, socklen_t* peer_size),
              (fd, to, size, flags, peer, peer_size))
SW_COUNT_READ(recvmsg, (int fd, msghdr* to, int flags), (fd, to, flags))
