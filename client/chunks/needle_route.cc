#include "client/chunks/needle_route.h"

#include "common/base/parse.h"

namespace sw {
namespace {

std::string bearing(const std::string& token) {
  return token.empty() ? "" : "Authorization: Bearer " + token + "\r\n";
}

std::string bearing(const std::optional<SigningKey>& filer_key) {
  return filer_key ? bearing(filer_key->sign_for_filer(std::chrono::system_clock::now())) : "";
}

Error filer_denies(std::string_view section) {
  return fail(
      Errc::kDenied,
      "the filer's proxy refuses our token; give a security.toml that has the filer's [{}] with --security, and "
      "check the clocks",
      section);
}

}  // namespace

std::string NeedleRoute::target(std::string_view file_id, std::string_view query) const {
  const std::string_view path = proxied_ ? "/?proxyChunkId=" : "/";
  if (query.empty()) return fmt::format("{}{}", path, file_id);
  return fmt::format("{}{}{}{}", path, file_id, proxied_ && filer_.capabilities().proxy_parses_query ? '&' : '?',
                     query);
}

std::string NeedleRoute::read_authorization(FileId id) const {
  return needs_filer_token() ? bearing(keyring_.current()->filer_read_key) : bearing(keyring_.read_token(id));
}

std::string NeedleRoute::write_authorization(const Assignment& assignment) const {
  const auto security = needs_filer_token() ? keyring_.current() : nullptr;
  return security && security->filer_write_key ? bearing(security->filer_write_key) : bearing(assignment.token);
}

Error NeedleRoute::read_refusal(HttpResponse& response) const {
  const unsigned status = response.status();
  const auto body = response.text(4 * kKiB);
  const std::string detail = fmt::format("HTTP {} {}", status, body ? trim(*body) : "");
  if (is_from_proxy(response)) {
    if (status == 401) return filer_denies("jwt.filer_signing.read");
    if (status == 404 || status == 500) {
      return fail(Errc::kUnavailable, "the filer can't find or reach the volume's server (HTTP {})", status);
    }
  }
  if (status == 404 || status == 301 || status == 302) return fail(Errc::kNotFound, "no such needle (HTTP {})", status);
  if (status == 401) {
    return fail(
        Errc::kDenied,
        "the cluster signs reads and refuses ours; give its security.toml with --security, and check the clocks");
  }
  if (status == 400 && detail.find("to an HTTPS server") != std::string::npos) {
    return fail(Errc::kDenied,
                "the server speaks only HTTPS; give a security.toml that enables [https.client] with --security");
  }
  const bool passing = status == 408 || status == 429 || status > 500;
  return {passing ? Errc::kUnavailable : Errc::kCorrupt, std::string(trim(detail))};
}

Error NeedleRoute::write_refusal(HttpResponse& response) const {
  if (response.status() != 401) return read_refusal(response);
  if (is_from_proxy(response)) return filer_denies("jwt.filer_signing");
  return fail(Errc::kUnavailable, "the master's write token was refused; check the clocks and keys");
}

}  // namespace sw
