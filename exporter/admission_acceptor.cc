#include "exporter/admission_acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <set>

#include "common/base/start_thread.h"
#include "common/base/thread_pool.h"

namespace sw::exporter {
namespace {

using namespace std::chrono_literals;

// A client that has vanished loses its connection after a minute and a half.
constexpr int kQuietSeconds = 60;
constexpr int kProbes = 3;
constexpr int kSecondsBetweenProbes = 10;

constexpr Duration kPauseWithoutDescriptors = 100ms;

void set_option(const UniqueFd& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof(value));
}

std::optional<ino_t> inode_of(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0 || !S_ISSOCK(status.st_mode)) return std::nullopt;
  return status.st_ino;
}

// kUnavailable if the address is not this machine's.
Result<UniqueFd> listen_on(const SocketAddress& address) {
  UniqueFd socket(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address.storage.ss_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (::bind(socket.get(), address.get(), address.length) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
  }
  const int cause = errno;
  const std::string what = system_error(fmt::format("can't listen on {}", address.numeric()), cause).message;
  if (cause == EADDRNOTAVAIL || cause == EAFNOSUPPORT) {
    return fail(Errc::kUnavailable, "{}; give --ip or --ip.bind an address of this machine", what);
  }
  return fail(Errc::kIo, "{}; stop what is using the port, or choose another with --grpc.port", what);
}

// Volumes may take three quarters of the descriptors, and the exporter needs a few for itself.
std::size_t descriptors_for_connections() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return Admission::kMaxConnections;
  return std::max<rlim_t>(limit.rlim_cur / 5, 1);
}

}  // namespace

Result<std::unique_ptr<AdmissionAcceptor>> AdmissionAcceptor::bind(const HostPort& address, Admission admission) {
  const auto candidates = resolve(address);
  if (!candidates) return fail(Errc::kInvalid, "{}; check --ip and --ip.bind", candidates.error().message);
  admission.in_all = std::min(admission.in_all, descriptors_for_connections());
  std::unique_ptr<AdmissionAcceptor> self(new AdmissionAcceptor(std::move(admission)));
  self->stop_.reset(::eventfd(0, EFD_CLOEXEC));
  if (!self->stop_) return system_error("eventfd", errno);

  Error elsewhere;
  std::set<HostPort> tried;
  for (const SocketAddress& candidate : *candidates) {
    if (!tried.insert(candidate.numeric()).second) continue;
    auto listener = listen_on(candidate);
    if (listener.failed_with(Errc::kUnavailable)) {
      elsewhere = listener.error();
      continue;
    }
    SW_TRY(listener);
    self->listeners_.push_back(*std::move(listener));
  }
  if (self->listeners_.empty()) return elsewhere;
  return self;
}

AdmissionAcceptor::~AdmissionAcceptor() {
  if (!thread_.joinable()) return;
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

void AdmissionAcceptor::start(Serve serve) {
  thread_ = start_thread([this, serve = std::move(serve)] {
    name_this_thread("acceptor");
    std::vector<pollfd> waits{{stop_.get(), POLLIN, 0}};
    for (const UniqueFd& listener : listeners_) waits.push_back({listener.get(), POLLIN, 0});
    while (true) {
      if (::poll(waits.data(), waits.size(), -1) < 0) continue;
      if (waits.front().revents != 0) return;
      for (const pollfd& wait : waits) {
        if (wait.revents != 0) accept_from(wait.fd, serve);
      }
    }
  });
}

void AdmissionAcceptor::accept_from(int listener, const Serve& serve) {
  SocketAddress from{.length = sizeof(sockaddr_storage)};
  UniqueFd socket(
      ::accept4(listener, reinterpret_cast<sockaddr*>(&from.storage), &from.length, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) std::this_thread::sleep_for(kPauseWithoutDescriptors);
    return;
  }
  if (const auto earlier = accepted_.find(socket.get()); earlier != accepted_.end()) forget(earlier);
  const HostPort peer = from.numeric();
  if (const Status verdict = judge(peer.host); !verdict) return refusals_.note(peer, verdict.error());

  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kQuietSeconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, kProbes);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kSecondsBetweenProbes);
  accepted_[socket.get()] = {peer.host, inode_of(socket.get()).value_or(0)};
  ++counts_[peer.host];
  serve(std::move(socket));
}

// The counts include closed sockets, which are looked for only when a limit seems to be reached.
Status AdmissionAcceptor::judge(const std::string& host) {
  const auto by_counts = [&] {
    const auto count = counts_.find(host);
    return admission_.judge(host, count == counts_.end() ? 0 : count->second, accepted_.size());
  };
  Status verdict = by_counts();
  if (verdict || verdict.failed_with(Errc::kDenied)) return verdict;
  const bool only_its_own = accepted_.size() < admission_.in_all;
  for (auto accepted = accepted_.begin(); accepted != accepted_.end();) {
    const bool closed =
        (!only_its_own || accepted->second.host == host) && inode_of(accepted->first) != accepted->second.inode;
    accepted = closed ? forget(accepted) : std::next(accepted);
  }
  return by_counts();
}

AdmissionAcceptor::AcceptedSockets::iterator AdmissionAcceptor::forget(AcceptedSockets::iterator accepted) {
  if (--counts_[accepted->second.host] == 0) counts_.erase(accepted->second.host);
  return accepted_.erase(accepted);
}

}  // namespace sw::exporter
