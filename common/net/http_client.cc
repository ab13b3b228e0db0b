#include "common/net/http_client.h"

#include <array>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <cstring>
#include <limits>
#include <map>
#include <vector>

#include "common/base/mutex.h"
#include "common/base/sharded.h"
#include "common/net/tcp_stream.h"
#include "common/security/security.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
namespace http = boost::beast::http;

constexpr Duration kConnectTimeout = 3s;
constexpr Duration kMaxIdleTime = 20s;  // volume servers close a connection after 30 s
constexpr std::size_t kMaxIdlePerServer = 64;
constexpr std::size_t kMaxHeaderLength = 16 * kKiB;

// A volume server breaks a body off when it finds the needle damaged, but also when its reader has stalled for 30 s.
constexpr Duration kMaxPromptCutTime = 10s;

// The volume server sends even one page in two parts, the second right behind the first.
constexpr std::size_t kShortBody = 64 * kKiB;

// Connections that are between requests. Each processor has its own, and takes another's before it would make one.
class IdleConnections {
 public:
  explicit IdleConnections(const Clock& clock) : clock_(clock) {}

  std::optional<TcpStream> take(const HostPort& server) {
    const Instant now = clock_.now();
    auto stream = take_from(shards_.of_this_processor(), server, now);
    for (auto* other = shards_.begin(); !stream && other != shards_.end(); ++other)
      stream = take_from(*other, server, now);
    return stream;
  }

  void keep(const HostPort& server, TcpStream stream) {
    auto& shard = shards_.of_this_processor();
    const MutexLock lock(shard.mutex);
    auto& kept = shard.value.idle[server];
    if (kept.size() < kMaxIdlePerServer) kept.push_back({std::move(stream), clock_.now()});
  }

  // After one has timed out. The others may lead to an address that the server's name no longer has.
  void close_all(const HostPort& server) {
    for (auto& shard : shards_) {
      const MutexLock lock(shard.mutex);
      shard.value.idle.erase(server);
    }
  }

 private:
  struct Idle {
    TcpStream stream;
    Instant since;
  };

  struct Pool {
    std::map<HostPort, std::vector<Idle>> idle;
    Instant next_sweep;

    void close_old(Instant now) {
      if (now < next_sweep) return;
      next_sweep = now + 1s;
      for (auto& [server, kept] : idle) {
        std::erase_if(kept, [now](const Idle& one) { return now - one.since > kMaxIdleTime; });
      }
      std::erase_if(idle, [](const auto& server) { return server.second.empty(); });
    }
  };
  using Shards = Sharded<Pool, 16>;

  static std::optional<TcpStream> take_from(Shards::Shard& shard, const HostPort& server, Instant now) {
    const MutexLock lock(shard.mutex);
    Pool& pool = shard.value;
    pool.close_old(now);
    const auto found = pool.idle.find(server);
    if (found == pool.idle.end() || found->second.empty()) return std::nullopt;
    TcpStream stream = std::move(found->second.back().stream);
    found->second.pop_back();
    return stream;
  }

  const Clock& clock_;
  Shards shards_;
};

// Beast parses the header and any chunked framing. A body of known length bypasses it, to avoid a copy.
class Exchange final : public HttpResponse {
 public:
  Exchange(IdleConnections& idle, TcpStream stream, const HttpRequest& request, const Clock& clock)
      : idle_(idle),
        stream_(std::move(stream)),
        server_(request.server),
        stall_limit_(request.stall_limit),
        clock_(clock),
        began_(clock.now()) {
    parser_.header_limit(kMaxHeaderLength);
    parser_.body_limit(std::numeric_limits<std::uint64_t>::max());
  }

  ~Exchange() override {
    const bool complete = direct_left_ ? *direct_left_ == 0 : parser_.is_done();
    if (complete && pending_.empty() && parser_.keep_alive()) idle_.keep(server_, std::move(stream_));
  }

  Status start(const HttpRequest& request) {
    std::string head = fmt::format("{} {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: sw-rdma-kd\r\n{}", request.method,
                                   request.target, request.server, request.headers);
    if (!request.body.empty()) head += fmt::format("Content-Length: {}\r\n", total_size(request.body));
    head += "\r\n";
    std::vector<Bytes> pieces = {as_bytes(head)};
    pieces.insert(pieces.end(), request.body.begin(), request.body.end());
    parser_.skip(request.method == "HEAD");
    SW_TRY(stream_.send(pieces, stall_limit_));
    while (!parser_.is_header_done()) SW_TRY(parse_some());
    if (!parser_.is_done()) direct_left_ = content_length();
    return {};
  }

  bool heard_anything() const { return parser_.got_some(); }
  unsigned status() const override { return parser_.get().result_int(); }

  std::string_view header(std::string_view name) const override {
    const auto value = parser_.get()[boost::beast::string_view(name.data(), name.size())];
    return {value.data(), value.size()};
  }

  std::optional<std::uint64_t> content_length() const override {
    const auto length = parser_.content_length();
    return length ? std::optional(*length) : std::nullopt;
  }

  Result<std::size_t> read(MutableBytes out) override {
    auto count = direct_left_ ? read_direct(out) : read_framed(out);
    if (count.failed_with(Errc::kUnavailable)) {
      const bool prompt = clock_.now() - began_ < kMaxPromptCutTime;
      return fail(prompt ? Errc::kCorrupt : Errc::kUnavailable, "short body ({})", count.error().message);
    }
    if (count.failed_with(Errc::kTimedOut)) return Error{Errc::kUnavailable, count.error().message};
    return count;
  }

 private:
  static Error closed() { return {Errc::kUnavailable, "the server closed the connection"}; }

  Result<std::size_t> read_direct(MutableBytes out) {
    out = out.first(std::min<std::uint64_t>(out.size(), *direct_left_));
    std::size_t filled = std::min(out.size(), pending_.size());
    std::copy_n(pending_.data(), filled, out.data());
    pending_ = pending_.subspan(filled);
    while (filled < out.size()) {
      const MutableBytes rest = out.subspan(filled);
      SW_ASSIGN(const std::size_t count, out.size() <= kShortBody ? stream_.receive_answer(rest, stall_limit_)
                                                                  : stream_.receive(rest, stall_limit_));
      if (count == 0) return closed();
      filled += count;
    }
    *direct_left_ -= filled;
    return filled;
  }

  Result<std::size_t> read_framed(MutableBytes out) {
    auto& body = parser_.get().body();
    body.data = out.data();
    body.size = out.size();
    while (body.size > 0 && !parser_.is_done()) SW_TRY(parse_some());
    return out.size() - body.size;
  }

  Status parse_some() {
    boost::beast::error_code problem = http::error::need_more;
    if (!pending_.empty()) {
      problem = {};
      pending_ = pending_.subspan(parser_.put(boost::asio::const_buffer(pending_.data(), pending_.size()), problem));
    }
    if (problem == http::error::need_more && pending_.size() < inbox_.size()) return receive_more();
    if (problem && problem != http::error::need_buffer) {
      return fail(Errc::kCorrupt, "not an HTTP response: {}", problem.message());
    }
    return {};
  }

  Status receive_more() {
    if (!pending_.empty()) std::memmove(inbox_.data(), pending_.data(), pending_.size());
    SW_ASSIGN(const std::size_t count,
              stream_.receive_answer(std::span(inbox_).subspan(pending_.size()), stall_limit_));
    pending_ = std::span(inbox_).first(pending_.size() + count);
    if (count > 0) return {};
    if (!parser_.is_header_done() || !parser_.need_eof()) return closed();
    boost::beast::error_code ignored;
    parser_.put_eof(ignored);
    return {};
  }

  IdleConnections& idle_;
  TcpStream stream_;
  const HostPort server_;
  const Duration stall_limit_;
  const Clock& clock_;
  const Instant began_;
  http::response_parser<http::buffer_body> parser_;
  std::optional<std::uint64_t> direct_left_;
  std::array<std::byte, kMaxHeaderLength> inbox_;
  Bytes pending_;  // received into inbox_ and not yet used
};

class BeastClient final : public HttpClient {
 public:
  BeastClient(const Clock& clock, const Keyring* keyring) : clock_(clock), keyring_(keyring), idle_(clock) {}

  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override {
    auto response = try_connections(request);
    if (!response.failed_with(Errc::kTimedOut)) return response;
    idle_.close_all(request.server);
    return Error{Errc::kUnavailable, response.error().message};
  }

  bool uses_tls() const override { return keyring_ != nullptr && keyring_->current()->https; }

 private:
  Result<std::unique_ptr<HttpResponse>> try_connections(const HttpRequest& request) {
    while (true) {
      auto stream = idle_.take(request.server);
      const bool reused = stream.has_value();
      if (!reused) {
        const auto clusters = request.plain || keyring_ == nullptr ? nullptr : keyring_->current()->https;
        SSL_CTX* const tls = request.tls != nullptr ? request.tls : clusters.get();
        SW_ASSIGN(stream, TcpStream::connect(request.server, std::min(kConnectTimeout, request.stall_limit), tls));
      }
      auto exchange = std::make_unique<Exchange>(idle_, *std::move(stream), request, clock_);
      const Status started = exchange->start(request);
      if (started) return exchange;
      if (!reused || !started.failed_with(Errc::kUnavailable) || exchange->heard_anything()) return started.error();
    }
  }

  const Clock& clock_;
  const Keyring* const keyring_;
  IdleConnections idle_;
};

}  // namespace

Result<std::string> HttpResponse::text(std::size_t limit) {
  constexpr std::size_t kStep = 64 * kKiB;
  limit = std::min<std::uint64_t>(limit, content_length().value_or(limit));
  std::string body;
  for (bool more = limit > 0; more;) {
    const std::size_t had = body.size();
    body.resize(std::min(limit, had + kStep));
    SW_ASSIGN(const std::size_t count, read(std::as_writable_bytes(std::span(body).subspan(had))));
    more = had + count == body.size() && body.size() < limit;
    body.resize(had + count);
  }
  return body;
}

std::unique_ptr<HttpClient> make_http_client(const Clock& clock, const Keyring* keyring) {
  return std::make_unique<BeastClient>(clock, keyring);
}

}  // namespace sw
