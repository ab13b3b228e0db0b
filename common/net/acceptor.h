#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "common/base/periodic.h"
#include "common/base/thread_pool.h"
#include "common/net/tcp_stream.h"

namespace sw {

// kExists if the port is taken.
Result<UniqueFd> listen_on(const HostPort& address);

// Serves each connection to a listening socket on a thread of its own. Destruction interrupts those, and waits.
class Acceptor {
 public:
  // Beyond this many at once, a connection is closed unanswered.
  static constexpr std::size_t kMaxConnections = 32;

  using Admit = std::function<bool(int socket)>;
  using Serve = std::function<void(TcpStream&)>;

  // `listener` does not block. `admit` must not wait, and may be empty.
  Acceptor(const std::string& name, UniqueFd listener, Admit admit, Serve serve);

 private:
  Status accept_one();

  const UniqueFd listener_;
  const Admit admit_;
  const Serve serve_;
  std::atomic<std::size_t> open_ = 0;
  ThreadPool servers_;
  Periodic accepting_;  // last, so that it stops first
};

}  // namespace sw
