#include "common/base/service.h"

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>

#include "common/base/random.h"
#include "common/base/unique_fd.h"

namespace sw::service {
namespace {

// Stands where systemd does: a datagram socket that NOTIFY_SOCKET names.
class Manager {
 public:
  Manager() {
    const std::string name = fmt::format("@sw-notify-test-{}", random_u64());
    sockaddr_un address{.sun_family = AF_UNIX};
    name.copy(address.sun_path + 1, name.size() - 1, 1);
    const socklen_t length = offsetof(sockaddr_un, sun_path) + name.size();
    REQUIRE(::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0);
    ::setenv("NOTIFY_SOCKET", name.c_str(), 1);
  }
  ~Manager() {
    for (const char* name : {"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"}) ::unsetenv(name);
  }

  // Empty if none comes.
  std::string next_message(int milliseconds = 60'000) const {
    pollfd wanted{socket_.get(), POLLIN};
    if (::poll(&wanted, 1, milliseconds) != 1) return "";
    std::string message(65536, '\0');
    message.resize(::recv(socket_.get(), message.data(), message.size(), 0));
    return message;
  }

 private:
  UniqueFd socket_{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

TEST_CASE_FIXTURE(Manager, "each stage of a service's life is one message") {
  ready("serving");
  CHECK(next_message() == "READY=1\nSTATUS=serving");
  status("serving /mnt/café");
  CHECK(next_message() == "STATUS=serving /mnt/café");
  stopping();
  CHECK(next_message() == "STOPPING=1\nSTATUS=stopping");
  failed("no filer");
  CHECK(next_message() == "STATUS=no filer");
}

TEST_CASE_FIXTURE(Manager, "a status can't add a variable") {
  using namespace std::string_view_literals;
  for (const auto tell : {ready, status, failed}) {
    tell("a\nMAINPID=1\rREADY=1\0%s"sv);
    CHECK(next_message().ends_with(R"(STATUS=a\x0aMAINPID=1\x0dREADY=1\x00%s)"));
  }
}

TEST_CASE_FIXTURE(Manager, "a status is UTF-8 and short, whatever the text") {
  status("caf\xe9 \xe2\x82");
  CHECK(next_message() == R"(STATUS=caf\xe9 \xe2\x82)");

  const std::string nearly_full(kMaxStatusLength - 1, 'x');
  status(nearly_full + "é and more");
  CHECK(next_message() == "STATUS=" + nearly_full);
}

TEST_CASE_FIXTURE(Manager, "the watchdog pings while it lives") {
  ::setenv("WATCHDOG_USEC", "30000", 1);
  const Watchdog watchdog;
  for (int ping = 0; ping < 3; ++ping) CHECK(next_message() == "WATCHDOG=1");
}

TEST_CASE_FIXTURE(Manager, "the watchdog is silent unless this process was asked") {
  SUBCASE("nobody was") {}
  SUBCASE("another process was") {
    ::setenv("WATCHDOG_USEC", "30000", 1);
    ::setenv("WATCHDOG_PID", std::to_string(::getpid() + 1).c_str(), 1);
  }
  {
    const Watchdog watchdog;
  }  // one that was asked pings at once
  CHECK(next_message(0).empty());
}

}  // namespace
}  // namespace sw::service
