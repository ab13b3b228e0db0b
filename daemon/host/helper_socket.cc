#include "daemon/host/helper_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstring>

namespace sw::host {
namespace {

constexpr std::string_view kReady = "ready";
constexpr std::string_view kFailed = "failed: ";
constexpr std::size_t kMaxReportLength = 8192;
constexpr timeval kWaitForHelper{.tv_sec = 30};

class Address {
 public:
  explicit Address(const std::filesystem::path& path) {
    path.native().copy(address_.sun_path, sizeof address_.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return sizeof address_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
};

// A message of one byte that carries one descriptor.
class Envelope {
 public:
  Envelope() = default;
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  void send(int socket, int fd) {
    cmsghdr* const header = CMSG_FIRSTHDR(&message_);
    header->cmsg_len = CMSG_LEN(sizeof fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    ::sendmsg(socket, &message_, MSG_NOSIGNAL);
  }

  UniqueFd receive(int socket) {
    int fd = -1;
    if (::recvmsg(socket, &message_, MSG_CMSG_CLOEXEC) <= 0) return {};
    const cmsghdr* const header = CMSG_FIRSTHDR(&message_);
    if (header != nullptr && header->cmsg_type == SCM_RIGHTS) std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return UniqueFd(fd);
  }

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{
      .msg_iov = &data_, .msg_iovlen = 1, .msg_control = control_.data(), .msg_controllen = control_.size()};
};

}  // namespace

WaitingHelper WaitingHelper::find(const Unit& unit) {
  const Address address(unit.socket_file());
  WaitingHelper helper;
  UniqueFd connection(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!connection || ::connect(connection.get(), address.get(), address.size()) != 0) return helper;
  ::setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &kWaitForHelper, sizeof kWaitForHelper);
  helper.mount_point_ = Envelope().receive(connection.get());
  helper.connection_ = std::move(connection);
  return helper;
}

void WaitingHelper::report(const Status& outcome) {
  if (!connection_) return;
  const std::string text = outcome ? std::string(kReady) : fmt::format("{}{}", kFailed, outcome.error().message);
  ::send(connection_.get(), text.data(), std::min(text.size(), kMaxReportLength), MSG_NOSIGNAL);
  connection_.reset();
}

AwaitedDaemon::~AwaitedDaemon() {
  if (listener_) ::unlink(path_.c_str());
}

Status AwaitedDaemon::listen() {
  const Address address(path_);
  ::unlink(path_.c_str());
  listener_.reset(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!listener_ || ::bind(listener_.get(), address.get(), address.size()) != 0 || ::chmod(path_.c_str(), 0600) != 0 ||
      ::listen(listener_.get(), 1) != 0) {
    return system_error("cannot listen on " + path_.string(), errno);
  }
  return {};
}

std::optional<Status> AwaitedDaemon::poll() {
  if (!connection_) {
    connection_.reset(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!connection_) return std::nullopt;
    Envelope().send(connection_.get(), mount_point_);
  }
  std::array<char, kMaxReportLength> buffer{};
  const ssize_t length = ::recv(connection_.get(), buffer.data(), buffer.size(), 0);
  if (length < 0 && errno == EAGAIN) return std::nullopt;
  const std::string_view text(buffer.data(), length < 0 ? 0 : static_cast<std::size_t>(length));
  if (text == kReady) return Status();
  if (text.starts_with(kFailed)) return Status(Error{Errc::kIo, std::string(text.substr(kFailed.size()))});
  return Status(Error{Errc::kCorrupt, "the daemon ended without a reason"});
}

}  // namespace sw::host
