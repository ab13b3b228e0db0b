#include "common/net/http_client.h"

#include <doctest/doctest.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "common/net/acceptor.h"
#include "tests/unit/timing.h"

namespace sw {
namespace {

TEST_CASE("a body that is cut off is damage at once, but only an outage after a long wait") {
  UniqueFd listener = *listen_on({"127.0.0.1", 0});
  sockaddr_in bound{};
  socklen_t size = sizeof bound;
  REQUIRE(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size) == 0);
  const Acceptor server("cutter", std::move(listener), {}, [](TcpStream& stream) {
    std::array<std::byte, 4096> request{};
    const std::string_view answer = "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf";
    CHECK(stream.receive(request, std::chrono::minutes(1)).ok());
    CHECK(stream.send(std::array{as_bytes(answer)}, std::chrono::minutes(1)).ok());
  });
  FakeClock clock;
  const auto client = make_http_client(clock);
  const auto body_after = [&](Duration wait) {
    const auto response = client->send({.server = {"127.0.0.1", ntohs(bound.sin_port)}, .target = "/"});
    REQUIRE(response.ok());
    clock.advance(wait);
    return (*response)->text(8);
  };

  CHECK(body_after({}).failed_with(Errc::kCorrupt));
  CHECK(body_after(std::chrono::seconds(30)).failed_with(Errc::kUnavailable));
}

}  // namespace
}  // namespace sw
