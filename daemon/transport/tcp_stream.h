#pragma once

#include <span>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw {

// A blocking TCP connection whose waits are bounded and heed the thread's interrupt. Failures are kUnavailable, and
// a wait of `stall_limit` without progress is kTimedOut.
class TcpStream {
 public:
  static Result<TcpStream> connect(const HostPort& server, Duration timeout);

  Status send(std::span<const Bytes> pieces, Duration stall_limit);

  // At least one byte, or 0 once the peer has closed.
  Result<std::size_t> receive(MutableBytes out, Duration stall_limit);

  // The same, for bytes that may be only microseconds away.
  Result<std::size_t> receive_answer(MutableBytes out, Duration stall_limit);

 private:
  explicit TcpStream(UniqueFd socket) : socket_(std::move(socket)) {}

  UniqueFd socket_;
};

}  // namespace sw
