#include "client/chunks/watched_client.h"

#include <doctest/doctest.h>

#include <thread>

#include "common/base/stall.h"
#include "tests/unit/daemon/fake_cluster.h"
#include "tests/unit/timing.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

// Every request stalls until three probes have been answered. The server "dead" answers none.
class SlowServers final : public HttpClient {
 public:
  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override {
    if (request.method == "OPTIONS") {
      if (request.server.host == "dead") return Error{Errc::kUnavailable, "no progress"};
      ++answered_;
    } else {
      ++requests;
      for (Duration waited = 1s; answered_ < 3; waited += 10ms) {
        SW_TRY(report_stall(waited));
        std::this_thread::sleep_for(10ms);
      }
    }
    return std::make_unique<testing::CannedResponse>();
  }

  std::atomic<int> requests = 0;

 private:
  std::atomic<int> answered_ = 0;
};

TEST_CASE("a server that is only slow is waited for") {
  SlowServers servers;
  WatchedClient client(servers, system_clock());
  CHECK(client.send({.server = {"slow", 1}}).ok());
  CHECK_FALSE(client.any_silent());
}

// Needs 5 s for anything, of which a test sits through little.
class OverloadedServer final : public HttpClient {
 public:
  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override {
    if (request.stall_limit < 5s) return Error{Errc::kUnavailable, "no progress"};
    for (Duration waited{}; request.method != "OPTIONS" && waited < 5s; waited += 100ms) {
      SW_TRY(report_stall(waited));
      std::this_thread::sleep_for(2ms);
    }
    return std::make_unique<testing::CannedResponse>();
  }
};

TEST_CASE("a server that is too slow for its probes gets to serve all the same") {
  OverloadedServer server;
  WatchedClient client(server, system_clock());
  const HttpRequest request{.server = {"overloaded", 1}};
  REQUIRE(eventually([&] { return !client.send(request).ok(); }));
  REQUIRE(eventually([&] { return !client.any_silent(); }));
  CHECK(client.send(request).ok());
}

TEST_CASE("a silent server is sent nothing more") {
  SlowServers servers;
  WatchedClient client(servers, system_clock());
  CHECK_FALSE(client.send({.server = {"dead", 1}}).ok());
  CHECK(client.send({.server = {"dead", 1}}).failed_with(Errc::kUnavailable));
  CHECK(servers.requests.load() == 1);
}

TEST_CASE("the replica that a server waits for gets the blame") {
  SlowServers servers;
  WatchedClient client(servers, system_clock());
  const std::vector<HostPort> replicas = {{"dead", 1}};
  CHECK_FALSE(client.send({.server = {"slow", 1}, .relays_to = replicas}).ok());
  CHECK(client.is_silent(replicas[0]));
  CHECK_FALSE(client.is_silent({"slow", 1}));
}

}  // namespace
}  // namespace sw
