#include "common/telemetry/views/web_routes.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/small_file.h"

namespace sw::telemetry {
namespace {

constexpr std::size_t kMaxTokenLength = 1024;
constexpr Duration kBetweenBinds = std::chrono::seconds(2);

}  // namespace

Result<std::unique_ptr<WebRoutes>> WebRoutes::start(const Options& options, Pages pages, bool best_effort) {
  std::unique_ptr<WebRoutes> routes(new WebRoutes(options, std::move(pages)));
  if (const Status token = routes->reread_token(); !token) {
    if (!best_effort) return token.error();
    log::error("nobody is admitted to the admin routes until a reload: {}", token.error().message);
  }
  const Status bound = routes->bind_ports();
  if (bound) return routes;
  if (!best_effort) return bound.error();
  log::warning("{}. Still trying", bound.error().message);
  routes->retries_.emplace("web-retry", kBetweenBinds,
                           [self = routes.get()] { static_cast<void>(self->bind_ports()); });
  return routes;
}

Status WebRoutes::reread_token() {
  if (!options_.admin_port) return {};
  const std::string& file = options_.admin_token_file;
  const auto text = read_small_file(file);
  if (!text && ::access(file.c_str(), R_OK) != 0 && errno == EACCES) {
    return fail(Errc::kInvalid, "{}; keep it in a directory that this daemon's user may enter, and run: chown {} {}",
                text.error().message, ::geteuid(), file);
  }
  const std::string_view token = text ? trim(*text) : "";
  if (token.empty() || token.size() > kMaxTokenLength || log::printable(token) != token) {
    return fail(
        Errc::kInvalid, "{}; make a token with: (umask 077; openssl rand -hex 32 >{})",
        text ? fmt::format("{} must hold one line of 1 to {} bytes", file, kMaxTokenLength) : text.error().message,
        file);
  }
  const MutexLock lock(mutex_);
  token_ = token;
  return {};
}

Status WebRoutes::bind_ports() {
  const auto bind = [this](std::unique_ptr<Acceptor>& acceptor, const std::string& name, const std::string& ip,
                           std::optional<std::uint16_t> port) -> Status {
    if (acceptor || !port) return {};
    auto socket = listen_on({ip, *port});
    if (!socket) {
      return fail(Errc::kIo, "{0}; give this daemon its own --{1}-port, and an address of this host as --{1}-ip",
                  socket.error().message, name);
    }
    acceptor = std::make_unique<Acceptor>(name, *std::move(socket), nullptr, [this, name](TcpStream& stream) {
      serve_web_request(stream, [&](const WebRequest& request) { return answer(request, name == "admin"); });
    });
    log::info("{} routes listening on {}", name, HostPort{ip, *port});
    return {};
  };
  Status metrics = bind(metrics_, "metrics", options_.metrics_ip, options_.metrics_port);
  SW_TRY(bind(admin_, "admin", options_.admin_ip, options_.admin_port));
  return metrics;
}

WebReply WebRoutes::answer(const WebRequest& request, bool on_admin_port) {
  if (request.path == "/healthz" || request.path == "/readyz") {
    if (!pages_.healthy()) return {503, "not serving\n"};
    const std::string outage = pages_.outage();
    if (outage.empty()) return {200, "ok\n"};
    // A failed /healthz would have the daemon restarted, which cures no outage.
    if (request.path == "/healthz") return {200, fmt::format("ok\nnot ready: {}\n", outage)};
    return {503, fmt::format("not ready: {}\n", outage)};
  }
  if (request.path == "/metrics" && !on_admin_port) {
    return {200, pages_.metrics(), "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (request.path != "/rc-sessions" || !on_admin_port || !pages_.sessions) return {404, "no such route\n"};
  if (!is_authorised(request)) return {401, "send the token of --admin-token-file as: Authorization: Bearer TOKEN\n"};
  return {200, pages_.sessions(), "application/json"};
}

bool WebRoutes::is_authorised(const WebRequest& request) {
  constexpr std::string_view kScheme = "bearer ";
  if (!lowercase(request.authorization).starts_with(kScheme)) return false;
  const std::string_view given = trim(std::string_view(request.authorization).substr(kScheme.size()));
  const MutexLock lock(mutex_);
  return !token_.empty() && given.size() == token_.size() &&
         ::CRYPTO_memcmp(given.data(), token_.data(), given.size()) == 0;
}

}  // namespace sw::telemetry
