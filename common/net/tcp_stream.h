#pragma once

#include <openssl/types.h>

#include <memory>
#include <span>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw {

// A blocking TCP connection whose waits are bounded and heed the thread's interrupt. Failures are kUnavailable, and a
// wait of `stall_limit` without progress is kTimedOut. It owns its socket, and is for one thread at a time.
class TcpStream {
 public:
  // With `tls`, all goes through TLS, and the server's certificate must name its host. SIGPIPE must then be ignored.
  static Result<TcpStream> connect(const HostPort& server, Duration timeout, SSL_CTX* tls = nullptr);

  // For a stream socket of any family that is connected already.
  static TcpStream adopt(UniqueFd socket);

  Status send(std::span<const Bytes> pieces, Duration stall_limit);

  // At least one byte, or 0 once the peer has closed.
  Result<std::size_t> receive(MutableBytes out, Duration stall_limit);

  // The same, for bytes that may be only microseconds away.
  Result<std::size_t> receive_answer(MutableBytes out, Duration stall_limit);

 private:
  explicit TcpStream(UniqueFd socket) : socket_(std::move(socket)) {}

  Status start_tls(SSL_CTX* context, const std::string& host, Duration timeout);
  Status send_by_tls(Bytes bytes, Duration stall_limit);

  struct EndSession {
    void operator()(SSL* session) const;
  };

  UniqueFd socket_;
  std::unique_ptr<SSL, EndSession> session_;
};

}  // namespace sw
