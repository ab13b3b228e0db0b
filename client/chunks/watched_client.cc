#include "client/chunks/watched_client.h"

#include "common/base/stall.h"

namespace sw {
namespace {

constexpr Duration kSuspiciousStall = std::chrono::seconds(1);
constexpr Duration kFailFastStall = std::chrono::seconds(3);
constexpr const char* kSilence = "the server does not answer";

class WatchedResponse final : public HttpResponse, private StallListener {
 public:
  WatchedResponse(Liveness& liveness, HostPort server) : liveness_(liveness), server_(std::move(server)) {}

  Status start(HttpClient& http, const HttpRequest& request) {
    const StallScope scope(*this);
    relays_ = request.relays_to;
    possible_relays_ = request.may_relay_to;
    fail_fast_ = request.fail_fast;
    SW_ASSIGN(response_, http.send(request));
    relays_ = possible_relays_ = {};
    return {};
  }

  unsigned status() const override { return response_->status(); }
  std::string_view header(std::string_view name) const override { return response_->header(name); }
  std::optional<std::uint64_t> content_length() const override { return response_->content_length(); }

  Result<std::size_t> read(MutableBytes out) override {
    const StallScope scope(*this);
    return response_->read(out);
  }

 private:
  Status on_stall(Duration waited) override {
    if (liveness_.is_silent(server_)) return Error{Errc::kTimedOut, kSilence};
    if (waited < kSuspiciousStall) return {};
    liveness_.suspect(server_);
    for (const HostPort& other : relays_) {
      if (liveness_.is_silent(other)) return fail(Errc::kTimedOut, "the replica on {} does not answer", other);
      liveness_.suspect(other);
    }
    for (const HostPort& other : possible_relays_) liveness_.suspect(other);
    if (fail_fast_ && waited >= kFailFastStall && liveness_.any_silent()) {
      return Error{Errc::kTimedOut, "the server may be waiting for one that does not answer"};
    }
    return {};
  }

  Liveness& liveness_;
  const HostPort server_;
  std::span<const HostPort> relays_;
  std::span<const HostPort> possible_relays_;
  bool fail_fast_ = false;
  std::unique_ptr<HttpResponse> response_;
};

}  // namespace

Result<std::unique_ptr<HttpResponse>> WatchedClient::send(const HttpRequest& request) {
  if (liveness_.is_silent(request.server)) return Error{Errc::kUnavailable, kSilence};
  const Instant began = clock_.now();
  auto response = std::make_unique<WatchedResponse>(liveness_, request.server);
  const Status started = response->start(http_, request);
  if (started) return response;
  // The wait for a name server reports no stall.
  if (started.failed_with(Errc::kUnavailable) && clock_.now() - began >= kSuspiciousStall) {
    liveness_.suspect(request.server);
  }
  return started.error();
}

}  // namespace sw
