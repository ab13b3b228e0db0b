#include "daemon/transport/tcp_stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <cerrno>
#include <climits>
#include <vector>

#include "common/base/interrupt.h"
#include "common/base/parse.h"
#include "common/base/spin.h"
#include "common/base/stall.h"

namespace sw {
namespace {

// The socket's own timeout: how often a wait looks at the interrupt.
constexpr std::chrono::microseconds kSlice = std::chrono::milliseconds(100);

// Repeats a system call that returns a count or -1, through the socket's timeouts.
template <typename Call>
Result<std::size_t> persist(const char* what, Duration limit, Call call) {
  for (Duration waited{}; waited < limit; waited += kSlice) {
    const ssize_t count = call();
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN && errno != EINTR && errno != EINPROGRESS && errno != EALREADY) {
      return system_error(what, errno, Errc::kUnavailable);
    }
    if (current_interrupt().stop_requested()) return interrupted_error();
    SW_TRY(report_stall(waited + kSlice));
  }
  return fail(Errc::kTimedOut, "{}: no progress in {}", what, format_duration(limit));
}

Result<UniqueFd> connect_to(const SocketAddress& address, Duration timeout) {
  UniqueFd socket(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) return system_error("socket", errno, Errc::kUnavailable);
  const int on = 1;
  const timeval slice{.tv_sec = 0, .tv_usec = kSlice.count()};
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &slice, sizeof slice);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &slice, sizeof slice);
  SW_TRY(persist("connect", timeout, [&] {
    return ::connect(socket.get(), address.get(), address.length) == 0 || errno == EISCONN ? 0 : -1;
  }));
  return socket;
}

}  // namespace

Result<TcpStream> TcpStream::connect(const HostPort& server, Duration timeout) {
  SW_ASSIGN(const auto addresses, resolve(server));
  Error failure;
  for (const SocketAddress& address : addresses) {
    auto socket = connect_to(address, timeout);
    if (socket) return TcpStream(*std::move(socket));
    failure = socket.error();
    if (failure.code == Errc::kInterrupted) break;
  }
  return failure;
}

Status TcpStream::send(std::span<const Bytes> pieces, Duration stall_limit) {
  std::vector<iovec> vectors;
  for (const Bytes piece : pieces) {
    if (!piece.empty()) vectors.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
  }
  for (std::span<iovec> left = vectors; !left.empty();) {
    const msghdr message{.msg_iov = left.data(), .msg_iovlen = std::min<std::size_t>(left.size(), IOV_MAX)};
    SW_ASSIGN(std::size_t sent,
              persist("send", stall_limit, [&] { return ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL); }));
    for (; !left.empty() && sent >= left.front().iov_len; left = left.subspan(1)) sent -= left.front().iov_len;
    if (sent > 0) left.front() = {static_cast<std::byte*>(left.front().iov_base) + sent, left.front().iov_len - sent};
  }
  return {};
}

Result<std::size_t> TcpStream::receive_answer(MutableBytes out, Duration stall_limit) {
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
  return persist("receive", stall_limit, [&] { return ::recv(socket_.get(), out.data(), out.size(), 0); });
}

}  // namespace sw
