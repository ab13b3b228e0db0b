#pragma once

#include <optional>

#include "common/base/unique_fd.h"
#include "daemon/frontend/kmod/wire.h"

namespace sw::kmod {

// /dev/seaweedvfs, which one process on a host can have open. Safe from any thread.
class Device {
 public:
  // Takes over `inherited` if it is given. Errors name the cause and the cure.
  static Result<Device> open(std::optional<int> inherited);

  // Waits for one request. kInterrupted after a signal.
  Result<Bytes> receive(MutableBytes buffer) const;

  // False if the caller has given up, or is gone.
  bool send(Bytes reply) const;
  bool send_error(std::uint64_t tag, int error_number) const;

  // Has the module drop a file's attributes and pages, or a directory's attributes and names. For a file, this waits
  // for the answers to its reads.
  bool push(InodeNumber number) const;

  // Whether it is certain that no mount exists, and so no open file either.
  bool unused() const { return unused_; }

  int descriptor() const { return fd_.get(); }

  // Unless it is kept for the next daemon, the module fails what is waiting, and drops all of its caches.
  void close() { fd_.reset(); }

 private:
  Device(UniqueFd fd, bool unused) : fd_(std::move(fd)), unused_(unused) {}

  UniqueFd fd_;
  bool unused_;
};

}  // namespace sw::kmod
