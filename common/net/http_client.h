#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"

namespace sw {

class Keyring;

// Must be safe to send twice: it is repeated if a kept connection turns out to be closed.
struct HttpRequest {
  std::string_view method = "GET";
  HostPort server;
  std::string target;   // path and query, already escaped
  std::string headers;  // each line ends in CRLF
  std::span<const Bytes> body;
  Duration stall_limit = std::chrono::seconds(10);  // the longest wait without progress
  std::span<const HostPort> relays_to;              // whom the server waits for before it answers
  std::span<const HostPort> may_relay_to;           // whom it may be waiting for as well
  bool fail_fast = false;  // give up early while any server is silent, since this one may be waiting for that
  bool plain = false;      // even where security.toml asks for HTTPS
  SSL_CTX* tls = nullptr;  // in place of security.toml's, for a server outside the cluster
};

// A response whose body has still to be read. One thread at a time; must not outlive its client.
class HttpResponse {
 public:
  virtual ~HttpResponse() = default;

  virtual unsigned status() const = 0;
  virtual std::string_view header(std::string_view name) const = 0;  // empty if absent
  virtual std::optional<std::uint64_t> content_length() const = 0;

  // Fills `out` straight from the socket. Returns less only at the body's true end; a body cut off is kCorrupt.
  virtual Result<std::size_t> read(MutableBytes out) = 0;

  // The rest of the body, as far as `limit`.
  Result<std::string> text(std::size_t limit);
};

// HTTP/1.1 with kept connections. Safe from any thread. A server that can't be reached or stalls is kUnavailable.
class HttpClient {
 public:
  virtual ~HttpClient() = default;
  virtual Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) = 0;

  // For a request that is not `plain`.
  virtual bool uses_tls() const { return false; }

  // For a client that remembers which servers have stopped answering.
  virtual bool any_silent() const { return false; }
  virtual bool is_silent(const HostPort& /*server*/) { return false; }
};

// Without a `keyring`, only a request's own `tls` gives HTTPS. Both must outlive the client.
std::unique_ptr<HttpClient> make_http_client(const Clock& clock, const Keyring* keyring = nullptr);

}  // namespace sw
