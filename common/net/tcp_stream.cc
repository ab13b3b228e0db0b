#include "common/net/tcp_stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <cerrno>
#include <climits>
#include <vector>

#include "common/base/clock.h"
#include "common/base/interrupt.h"
#include "common/base/parse.h"
#include "common/base/spin.h"
#include "common/base/stall.h"
#include "common/security/tls_context.h"

namespace sw {
namespace {

// The socket's own timeout: how often a wait looks at the interrupt.
constexpr std::chrono::microseconds kSlice = std::chrono::milliseconds(100);

// Repeats a system call that returns a count or -1, through the socket's timeouts.
template <typename Call>
Result<std::size_t> with_retries(const char* what, Duration limit, Call call) {
  for (Duration waited{}; waited < limit;) {
    const Instant began = system_clock().now();
    const ssize_t count = call();
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN && errno != EINTR && errno != EINPROGRESS && errno != EALREADY) {
      return system_error(what, errno, Errc::kUnavailable);
    }
    if (current_interrupt().stop_requested()) return interrupted_error();
    // A signal cuts a slice short. And time for which this process was stopped is not the peer's fault.
    waited += std::min<Duration>(system_clock().now() - began, kSlice);
    SW_TRY(report_stall(waited));
  }
  return fail(Errc::kTimedOut, "{}: no progress in {}", what, format_duration(limit));
}

// The same for a call of OpenSSL's, which returns a count, or 0 at the end of the stream.
template <typename Call>
Result<std::size_t> with_retries_in_tls(const char* what, SSL* session, Duration limit, Call call) {
  std::string fault;
  auto count = with_retries(what, limit, [&]() -> ssize_t {
    ::ERR_clear_error();
    errno = 0;
    const int result = call();
    if (result > 0) return result;
    const int cause = ::SSL_get_error(session, result);
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE) errno = EAGAIN;
    if (cause == SSL_ERROR_SSL) fault = take_tls_error();
    return cause == SSL_ERROR_SSL || cause == SSL_ERROR_ZERO_RETURN || errno == 0 ? 0 : -1;
  });
  if (fault.empty()) return count;
  const long verdict = ::SSL_get_verify_result(session);
  if (verdict != X509_V_OK) fault += fmt::format(" ({})", ::X509_verify_cert_error_string(verdict));
  return fail(Errc::kUnavailable, "{}: TLS: {}; check [https.client] in security.toml", what, fault);
}

int as_count(std::size_t size) {
  return static_cast<int>(std::min<std::size_t>(size, INT_MAX));
}

Error closed_early() {
  return {Errc::kUnavailable, "the server closed the connection"};
}

void wait_in_slices(int socket) {
  const timeval slice{.tv_sec = 0, .tv_usec = kSlice.count()};
  ::setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &slice, sizeof slice);
  ::setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &slice, sizeof slice);
}

Result<UniqueFd> connect_to(const SocketAddress& address, Duration timeout) {
  UniqueFd socket(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) return system_error("socket", errno, Errc::kUnavailable);
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  wait_in_slices(socket.get());
  SW_TRY(with_retries("connect", timeout, [&] {
    return ::connect(socket.get(), address.get(), address.length) == 0 || errno == EISCONN ? 0 : -1;
  }));
  return socket;
}

}  // namespace

Result<TcpStream> TcpStream::connect(const HostPort& server, Duration timeout, SSL_CTX* tls) {
  SW_ASSIGN(const auto addresses, resolve(server));
  Error failure;
  for (const SocketAddress& address : addresses) {
    auto socket = connect_to(address, timeout);
    if (socket) {
      TcpStream stream(*std::move(socket));
      if (tls != nullptr) SW_TRY(stream.start_tls(tls, server.host, timeout));
      return stream;
    }
    failure = socket.error();
    if (failure.code == Errc::kInterrupted) break;
  }
  return failure;
}

TcpStream TcpStream::adopt(UniqueFd socket) {
  wait_in_slices(socket.get());
  return TcpStream(std::move(socket));
}

void TcpStream::EndSession::operator()(SSL* session) const {
  ::SSL_free(session);
}

Status TcpStream::start_tls(SSL_CTX* context, const std::string& host, Duration timeout) {
  session_.reset(::SSL_new(context));
  SSL* const session = session_.get();
  if (session == nullptr || ::SSL_set_fd(session, socket_.get()) != 1) {
    return fail(Errc::kUnavailable, "cannot start TLS: {}", take_tls_error());
  }
  const bool numeric = ::X509_VERIFY_PARAM_set1_ip_asc(::SSL_get0_param(session), host.c_str()) == 1;
  if (!numeric &&
      (::SSL_set1_host(session, host.c_str()) != 1 || SSL_set_tlsext_host_name(session, host.c_str()) != 1)) {
    return fail(Errc::kUnavailable, "cannot start TLS: {}", take_tls_error());
  }
  SW_ASSIGN(const std::size_t done,
            with_retries_in_tls("connect", session, timeout, [&] { return ::SSL_connect(session); }));
  return done > 0 ? Status() : closed_early();
}

Status TcpStream::send_by_tls(Bytes bytes, Duration stall_limit) {
  while (!bytes.empty()) {
    SW_ASSIGN(const std::size_t sent, with_retries_in_tls("send", session_.get(), stall_limit, [&] {
                return ::SSL_write(session_.get(), bytes.data(), as_count(bytes.size()));
              }));
    if (sent == 0) return closed_early();
    bytes = bytes.subspan(sent);
  }
  return {};
}

Status TcpStream::send(std::span<const Bytes> pieces, Duration stall_limit) {
  if (session_) {
    for (const Bytes piece : pieces) SW_TRY(send_by_tls(piece, stall_limit));
    return {};
  }
  std::vector<iovec> vectors;
  for (const Bytes piece : pieces) {
    if (!piece.empty()) vectors.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
  }
  for (std::span<iovec> left = vectors; !left.empty();) {
    const msghdr message{.msg_iov = left.data(), .msg_iovlen = std::min<std::size_t>(left.size(), IOV_MAX)};
    SW_ASSIGN(std::size_t sent,
              with_retries("send", stall_limit, [&] { return ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL); }));
    for (; !left.empty() && sent >= left.front().iov_len; left = left.subspan(1)) sent -= left.front().iov_len;
    if (sent > 0) left.front() = {static_cast<std::byte*>(left.front().iov_base) + sent, left.front().iov_len - sent};
  }
  return {};
}

Result<std::size_t> TcpStream::receive_answer(MutableBytes out, Duration stall_limit) {
  if (session_) return receive(out, stall_limit);
  static Spinner spinner(std::chrono::microseconds(400));
  Result<std::size_t> received = std::size_t{0};
  const auto poll = [&] {
    const ssize_t count = ::recv(socket_.get(), out.data(), out.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    received = count < 0 ? system_error("receive", errno, Errc::kUnavailable)
                         : Result<std::size_t>(static_cast<std::size_t>(count));
    return true;
  };
  spinner.wait(poll, [&] { received = receive(out, stall_limit); });
  return received;
}

Result<std::size_t> TcpStream::receive(MutableBytes out, Duration stall_limit) {
  if (session_) {
    return with_retries_in_tls("receive", session_.get(), stall_limit,
                               [&] { return ::SSL_read(session_.get(), out.data(), as_count(out.size())); });
  }
  return with_retries("receive", stall_limit, [&] { return ::recv(socket_.get(), out.data(), out.size(), 0); });
}

}  // namespace sw
