// sw-bench-relay MICROSECONDS FRONT SERVER [FRONT SERVER]...: joins each connection to a FRONT address to its SERVER,
// and makes every round trip that much longer. Kernels without netem can run it, and it needs no privilege.
//
// The whole delay falls on what clients send, and a new connection pays it once more, for its handshake. Answers pass
// through a pipe, so that their bytes are not copied.
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>

#include <csignal>
#include <deque>
#include <thread>
#include <vector>

#include "bench/tools/tcp.h"
#include "common/base/bytes.h"
#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
using Timer = std::chrono::steady_clock;

constexpr std::size_t kMaxParcelSize = 64 * kKiB;
constexpr std::size_t kMaxParcels = 256;
constexpr int kPipeBytes = kMiB;

// Empty at the end of a stream.
struct Parcel {
  Timer::time_point due;
  std::string bytes;
};

// Waits for input, or for the first parcel to fall due.
bool await_input(int fd, const std::deque<Parcel>& parcels) {
  pollfd input{.fd = fd, .events = POLLIN};
  if (parcels.empty()) return ::ppoll(&input, 1, nullptr, nullptr) > 0;
  if (parcels.size() >= kMaxParcels || parcels.back().bytes.empty()) input.fd = -1;
  const auto wait = std::max<std::chrono::nanoseconds>(parcels.front().due - Timer::now(), 0ns);
  const timespec limit{.tv_sec = wait / 1s, .tv_nsec = (wait % 1s).count()};
  return ::ppoll(&input, 1, &limit, nullptr) > 0;
}

void pass_late(int from, int to, std::chrono::microseconds delay) {
  std::deque<Parcel> parcels;
  std::string buffer(kMaxParcelSize, '\0');
  while (true) {
    if (await_input(from, parcels)) {
      const ssize_t length = ::read(from, buffer.data(), buffer.size());
      parcels.push_back({Timer::now() + delay, buffer.substr(0, std::max<ssize_t>(length, 0))});
    }
    for (; !parcels.empty() && parcels.front().due <= Timer::now(); parcels.pop_front()) {
      const std::string& bytes = parcels.front().bytes;
      if (bytes.empty() || ::write(to, bytes.data(), bytes.size()) != std::ssize(bytes)) return;
    }
  }
}

void pass_at_once(int from, int to) {
  int ends[2];
  if (::pipe(ends) != 0) return;
  const UniqueFd frontend_handle(ends[0]);
  const UniqueFd inlet(ends[1]);
  ::fcntl(inlet.get(), F_SETPIPE_SZ, kPipeBytes);
  for (ssize_t held = 0; (held = ::splice(from, nullptr, inlet.get(), nullptr, kPipeBytes, 0)) > 0;) {
    while (held > 0) {
      const ssize_t sent = ::splice(frontend_handle.get(), nullptr, to, nullptr, held, 0);
      if (sent <= 0) return;
      held -= sent;
    }
  }
}

void relay(UniqueFd client, sockaddr_in address, std::chrono::microseconds delay) {
  send_without_delay(client);
  std::this_thread::sleep_for(delay);
  const auto server = connect_to(address);
  if (!server) return;
  const std::jthread answers([&] {
    pass_at_once(server->get(), client.get());
    ::shutdown(client.get(), SHUT_RDWR);
  });
  pass_late(client.get(), server->get(), delay);
  ::shutdown(server->get(), SHUT_WR);
}

Result<UniqueFd> listen_at(std::string_view text) {
  SW_ASSIGN(const sockaddr_in address, socket_address(text));
  UniqueFd listener(::socket(AF_INET, SOCK_STREAM, 0));
  const int on = 1;
  ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    return system_error(fmt::format("cannot listen at {}", text), errno);
  }
  return listener;
}

Status run(std::span<char*> words) {
  if (words.size() < 4 || words.size() % 2 != 0) return fail(Errc::kInvalid, "give MICROSECONDS, then FRONT SERVER...");
  SW_ASSIGN(const std::uint64_t microseconds, parse_number(words[1], 0, 1'000'000));
  std::signal(SIGPIPE, SIG_IGN);
  ::prctl(PR_SET_TIMERSLACK, 1);

  std::vector<UniqueFd> listeners;
  std::vector<pollfd> polled;
  std::vector<sockaddr_in> servers;
  for (std::size_t at = 2; at < words.size(); at += 2) {
    SW_ASSIGN(listeners.emplace_back(), listen_at(words[at]));
    SW_ASSIGN(servers.emplace_back(), socket_address(words[at + 1]));
    polled.push_back({.fd = listeners.back().get(), .events = POLLIN});
  }
  while (::poll(polled.data(), polled.size(), -1) > 0) {
    for (std::size_t at = 0; at < polled.size(); ++at) {
      if (polled[at].revents == 0) continue;
      UniqueFd client(::accept(polled[at].fd, nullptr, nullptr));
      if (!client) return system_error("cannot accept", errno);
      std::thread(relay, std::move(client), servers[at], std::chrono::microseconds(microseconds)).detach();
    }
  }
  return system_error("cannot poll", errno);
}

}  // namespace
}  // namespace sw

int main(int argc, char** argv) {
  const sw::Status status = sw::run({argv, static_cast<std::size_t>(argc)});
  return status ? 0 : sw::log::report_fatal("sw-bench-relay", status.error());
}
