#include "common/net/acceptor.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "common/base/interrupt.h"

namespace sw {

using namespace std::chrono_literals;

Result<UniqueFd> listen_on(const HostPort& address) {
  SW_ASSIGN(const auto found, resolve(address));
  const SocketAddress& local = found.front();
  UniqueFd socket(::socket(local.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket.get(), local.get(), local.length) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    const int failure = errno;
    return system_error("cannot listen on " + address.str(), failure,
                        failure == EADDRINUSE ? Errc::kExists : Errc::kIo);
  }
  return socket;
}

// The pause comes only after a failure, such as a lack of descriptors.
Acceptor::Acceptor(const std::string& name, UniqueFd listener, Admit admit, Serve serve)
    : listener_(std::move(listener)),
      admit_(std::move(admit)),
      serve_(std::move(serve)),
      servers_(name, kMaxConnections),
      accepting_(name, 100ms, [this] {
        while (accept_one()) {
        }
      }) {}

Status Acceptor::accept_one() {
  SW_TRY(await_descriptor(listener_.get(), POLLIN, 24h));
  UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket) return system_error("accept", errno);
  if (open_ >= kMaxConnections || (admit_ && !admit_(socket.get()))) return {};
  ++open_;
  servers_.submit([this, stream = std::make_shared<TcpStream>(TcpStream::adopt(std::move(socket)))] {
    serve_(*stream);
    --open_;
  });
  return {};
}

}  // namespace sw
