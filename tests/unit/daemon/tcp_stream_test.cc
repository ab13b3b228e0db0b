#include "common/net/tcp_stream.h"

#include <doctest/doctest.h>
#include <sys/socket.h>

#include <array>
#include <thread>

#include "daemon/frontend/wake.h"

namespace sw {
namespace {

TEST_CASE("signals do not use up a connection's time") {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  TcpStream stream = TcpStream::adopt(UniqueFd(ends[0]));
  const UniqueFd peer(ends[1]);
  allow_waking_readers();
  const std::jthread sender([&peer, receiver = ::pthread_self()] {
    for (int sent = 0; sent < 1000; ++sent) {
      wake_reader(receiver);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    CHECK(::send(peer.get(), "x", 1, 0) == 1);
  });

  std::array<std::byte, 1> byte{};
  CHECK(stream.receive(byte, std::chrono::seconds(20)).ok());
}

}  // namespace
}  // namespace sw
