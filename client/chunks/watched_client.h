#pragma once

#include "client/chunks/liveness.h"
#include "common/net/http_client.h"

namespace sw {

// An HttpClient that does not wait out a dead server. A request that stalls for a second has its server probed, and
// those that it relays to. It ends, as kUnavailable, once one of them is found silent; later requests to that one fail
// at once.
class WatchedClient final : public HttpClient {
 public:
  // `http` and `clock` must outlive it.
  WatchedClient(HttpClient& http, const Clock& clock) : http_(http), clock_(clock), liveness_(http, clock) {}

  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override;
  bool any_silent() const override { return liveness_.any_silent(); }
  bool is_silent(const HostPort& server) override { return liveness_.is_silent(server); }

 private:
  HttpClient& http_;
  const Clock& clock_;
  Liveness liveness_;
};

}  // namespace sw
