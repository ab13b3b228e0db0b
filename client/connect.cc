#include "client/connect.h"

#include <algorithm>

#include "common/base/log.h"
#include "common/net/tcp_stream.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr Duration kProbeTimeout = 1s;

bool speaks_http(const HostPort& address) {
  return make_http_client(system_clock())
      ->send({.server = address, .target = "/healthz", .stall_limit = kProbeTimeout})
      .ok();
}

Error diagnose(const HostPort& address, const Error& failure, const Security& security) {
  if (failure.code == Errc::kUnsupported) {
    return fail(Errc::kIo, "{} is a gRPC port, but not a filer's; give the filer's, usually 18888", address);
  }
  if (const auto found = resolve(address); !found) {
    return fail(Errc::kUnavailable, "{}; check the filer's name, or give its IP address", found.error().message);
  }
  if (speaks_http(address)) {
    const HostPort guess{address.host, offset_port(address.port, kGrpcPortOffset).value_or(18888)};
    return fail(Errc::kIo, "{} is an HTTP port; give the filer's gRPC port instead: --filer {}", address, guess);
  }
  if (TcpStream::connect(address, kProbeTimeout) && failure.cause != Cause::kDeadlineExceeded) {
    return fail(Errc::kUnavailable, "cannot reach {}; the port is open, so {}", failure.message,
                security.grpc
                    ? "check that the filer has TLS on, and accepts [grpc.client] of " + security.source
                    : "if it is the filer's and has TLS on, give the cluster's security.toml with --security");
  }
  return fail(Errc::kUnavailable,
              "cannot reach {}; check that the filer is running and that this is its gRPC port, usually 18888",
              failure.message);
}

}  // namespace

Status read_security(Env& env, std::string_view file) {
  SW_ASSIGN(Security security, Security::load(file, Security::Role::kClient));
  const std::string summary = security.summary();
  SW_TRY(env.keyring.adopt(std::move(security)));
  if (!summary.empty()) log::info("using {}", summary);
  return {};
}

Result<ReachedFiler> reach_filer(Env& env, const ClientOptions& options) {
  Error all;
  for (const FilerAddress& address : options.filers) {
    auto filer = connect_filer(address, {options.filers, options.retry_time, options.placement, options.owners}, env);
    if (filer) {
      if (!all.message.empty()) log::warning("{}", all.message);
      return ReachedFiler{address, *std::move(filer)};
    }
    const Error failure = diagnose(address.grpc, filer.error(), *env.keyring.current());
    if (failure.code == Errc::kUnavailable) all.code = failure.code;
    all.message += (all.message.empty() ? "" : ". And ") + failure.message;
  }
  return all;
}

}  // namespace sw
