#include "common/telemetry/views/control_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <set>

#include "common/base/random.h"

namespace sw::telemetry {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kPrefix = "sw-rdma-ctl/1/";
constexpr std::size_t kMaxRequestLength = 64 * kKiB;
constexpr std::size_t kMaxAnswerLength = 64 * kMiB;
constexpr int kMaxJsonDepth = 16;
constexpr Duration kRequestTimeout = 5s;

// Somebody may be reading a trace through a pager.
constexpr Duration kAnswerTimeout = 10min;

class Address {
 public:
  explicit Address(const std::string& name)
      : size_(offsetof(sockaddr_un, sun_path) + 1 + name.copy(address_.sun_path + 1, sizeof address_.sun_path - 1)) {}
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_;
};

class Lines {
 public:
  Lines(TcpStream& stream, std::size_t longest) : stream_(stream), longest_(longest) {}

  Result<Json> next(Duration timeout) {
    std::size_t end = pending_.find('\n');
    while (end == std::string::npos) {
      if (pending_.size() > longest_) return Error{Errc::kTooLarge, "the message is too long"};
      std::array<std::byte, 16 * kKiB> inbox{};
      SW_ASSIGN(const std::size_t count, stream_.receive(inbox, timeout));
      if (count == 0) return Error{Errc::kUnavailable, "the daemon has stopped, or has too many connections"};
      pending_ += as_text(std::span(inbox).first(count));
      end = pending_.find('\n', pending_.size() - count);
    }
    const auto shallow = [](int depth, Json::parse_event_t /*event*/, const Json& /*item*/) {
      return depth <= kMaxJsonDepth;
    };
    Json message = Json::parse(std::string_view(pending_).substr(0, end), shallow, false);
    pending_.erase(0, end + 1);
    if (!message.is_object()) return Error{Errc::kInvalid, "the message is not a JSON object"};
    return message;
  }

 private:
  TcpStream& stream_;
  const std::size_t longest_;
  std::string pending_;
};

Status send_line(TcpStream& stream, const Json& message) {
  const std::string line = to_line(message);
  return stream.send(std::array{as_bytes(line)}, kAnswerTimeout);
}

Result<ControlPeer> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return system_error("SO_PEERCRED", errno);
  return ControlPeer{peer.pid, peer.uid};
}

bool admit(int socket) {
  const auto peer = peer_of(socket);
  if (peer && (peer->uid == 0 || peer->uid == ::geteuid())) return true;
  const std::string line = to_line({{"error", "it serves only its own user and root; use sudo"}, {"denied", true}});
  ::send(socket, line.data(), line.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  return false;
}

Result<Json> answer(TcpStream& stream, const RunCommand& run) {
  SW_ASSIGN(Json request, Lines(stream, kMaxRequestLength).next(kRequestTimeout));
  if (!request["command"].is_string()) return Error{Errc::kInvalid, "the request names no command"};
  return run(request["command"], request.value("arguments", Json::object()),
             [&](const Json& part) { return send_line(stream, {{"progress", part}}); });
}

Result<UniqueFd> connect_to(const std::string& name) {
  const Address address(name);
  const timeval limit{.tv_sec = 2};  // for a frozen daemon whose backlog is full
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
      ::connect(socket.get(), address.get(), address.size()) != 0) {
    return system_error("cannot reach the daemon", errno, errno == ECONNREFUSED ? Errc::kNotFound : Errc::kIo);
  }
  return socket;
}

}  // namespace

Result<std::unique_ptr<Acceptor>> open_control_socket(RunCommand run) {
  // Random, so that nobody can take the name first.
  const Address address(fmt::format("{}{:016x}", kPrefix, random_u64()));
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket || ::bind(socket.get(), address.get(), address.size()) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    return system_error("cannot open the socket for sw-rdma-ctl", errno);
  }
  return std::make_unique<Acceptor>("control", std::move(socket), admit, [run = std::move(run)](TcpStream& stream) {
    const auto result = answer(stream, run);
    static_cast<void>(send_line(stream, result ? Json{{"result", *result}} : Json{{"error", result.error().message}}));
  });
}

std::vector<std::string> control_sockets() {
  std::set<std::string> names;
  std::ifstream table("/proc/self/net/unix");
  for (std::string line; std::getline(table, line);) {
    if (const std::size_t at = line.find(fmt::format(" @{}", kPrefix)); at != std::string::npos) {
      names.insert(line.substr(at + 2));
    }
  }
  return {names.begin(), names.end()};
}

Result<ControlPeer> control_peer(const std::string& socket_name) {
  SW_ASSIGN(const UniqueFd socket, connect_to(socket_name));
  return peer_of(socket.get());
}

Result<Json> call_daemon(const std::string& socket_name, std::string_view command, const Json& arguments,
                         Duration timeout, const Progress& on_progress) {
  SW_ASSIGN(UniqueFd socket, connect_to(socket_name));
  TcpStream stream = TcpStream::adopt(std::move(socket));
  // A refusal comes without a look at the request, so the answer counts even if this fails.
  static_cast<void>(send_line(stream, {{"command", command}, {"arguments", arguments}}));
  for (Lines lines(stream, kMaxAnswerLength);;) {
    SW_ASSIGN(Json message, lines.next(timeout));
    if (message.contains("result")) return std::move(message["result"]);
    if (message["error"].is_string()) {
      return Error{message.contains("denied") ? Errc::kDenied : Errc::kIo, message["error"]};
    }
    if (on_progress) SW_TRY(on_progress(message["progress"]));
  }
}

}  // namespace sw::telemetry
