#include "daemon/frontend/kmod/device.h"

#include <fcntl.h>

#include <fstream>

#include "common/base/log.h"
#include "common/base/retry.h"

namespace sw::kmod {
namespace {

constexpr std::string_view kTestedVersion = "0.1.4";

// A predecessor's last close can lag behind its exit.
constexpr Duration kBusyTimeout = std::chrono::seconds(2);

std::string module_fact(std::string_view name) {
  std::string value;
  std::ifstream(fmt::format("/sys/module/seaweedvfs/{}", name)) >> value;
  return value;
}

Result<UniqueFd> open_node() {
  if (UniqueFd fd(::open("/dev/seaweedvfs", O_RDWR | O_CLOEXEC)); fd) return fd;
  const int failure = errno;
  if (failure == EBUSY) {
    return fail(Errc::kUnavailable, "another daemon serves /dev/seaweedvfs; stop it, or add --mount DIR to use FUSE");
  }
  return fail(Errc::kIo, "{}; {}, or add --mount DIR to use FUSE",
              system_error("cannot open /dev/seaweedvfs", failure).message,
              failure == EACCES || failure == EPERM ? "run as root" : "run 'modprobe seaweedvfs'");
}

}  // namespace

Result<Device> Device::open(std::optional<int> inherited) {
  if (inherited && ::fcntl(*inherited, F_SETFD, FD_CLOEXEC) != 0) {
    return fail(Errc::kInvalid, "--device-fd: descriptor {} is not open; pass it to the daemon", *inherited);
  }
  SW_ASSIGN(UniqueFd fd, inherited ? UniqueFd(*inherited) : retry_unavailable(system_clock(), kBusyTimeout, open_node));
  // Our descriptor is one reference to the module, and each mount another.
  Device device(std::move(fd), !inherited && module_fact("refcnt") == "1");

  if (const std::string version = module_fact("version"); !version.empty() && version != kTestedVersion) {
    log::warning("the seaweedvfs module is version {}, and only {} has been tested; FUSE is the safe choice", version,
                 kTestedVersion);
  }
  if (!inherited && !device.push({})) {
    log::warning("this seaweedvfs module takes no invalidations, so other hosts' changes may stay unseen; install {}",
                 kTestedVersion);
  }
  return device;
}

Result<Bytes> Device::receive(MutableBytes buffer) const {
  const ssize_t length = ::read(fd_.get(), buffer.data(), buffer.size());
  if (length > 0) return buffer.first(static_cast<std::size_t>(length));
  if (length == 0) return fail(Errc::kIo, "the module's end of the device has closed");
  return system_error("cannot read /dev/seaweedvfs", errno, errno == EINTR ? Errc::kInterrupted : Errc::kIo);
}

bool Device::send(Bytes reply) const {
  while (::write(fd_.get(), reply.data(), reply.size()) < 0) {
    if (errno == EINTR) continue;
    if (errno != ESRCH) log::error("{}", system_error("cannot write to /dev/seaweedvfs", errno).message);
    return false;
  }
  return true;
}

bool Device::send_error(std::uint64_t tag, int error_number) const {
  const ReplyHeader reply{.tag = tag, .negated_errno = -error_number};
  return send(std::as_bytes(std::span(&reply, 1)));
}

bool Device::push(InodeNumber number) const {
  const ReplyHeader message{.attributes = {.number = number}};
  return send(std::as_bytes(std::span(&message, 1)));
}

}  // namespace sw::kmod
