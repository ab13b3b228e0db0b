// For LD_PRELOAD. Mounts as `fuseblk`, on the device that SW_BLOCK_DEVICE names. Linux tells such a mount of syncfs
// from 6.18 on, long before it offers that to any other.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

extern "C" int mount(const char* /*source*/, const char* target, const char* /*type*/, unsigned long flags,
                     const void* data) {
  return static_cast<int>(::syscall(SYS_mount, std::getenv("SW_BLOCK_DEVICE"), target, "fuseblk", flags, data));
}
