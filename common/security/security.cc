#include "common/security/security.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "common/base/mutex.h"
#include "common/base/parse.h"
#include "common/base/small_file.h"

namespace sw {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kDefaultTokenSeconds = 60;

Error in_setting(std::string_view key, const Error& failure) {
  return fail(Errc::kInvalid, "{}: {}", key, failure.message);
}

// A relative path is tried beside security.toml, and then from the working directory.
Result<std::string> read_named_file(const SecurityFile& file, const std::string& key) {
  const fs::path named = file.value(key);
  if (named.empty()) return std::string();
  if (named.string().find("-----") != std::string::npos) {
    return fail(Errc::kInvalid, "{} holds PEM text; put that in a file, and give its path", key);
  }
  std::error_code hidden;
  const fs::path beside = file.path().parent_path() / named;
  auto text = read_small_file(fs::exists(beside, hidden) ? beside : named);
  if (!text) return fail(Errc::kInvalid, "{}: {}; name a PEM file that this user can read", key, text.error().message);
  if (text->empty()) return fail(Errc::kInvalid, "{}: {} is empty", key, named.string());
  return text;
}

// `pair` is "" for a section's cert and key, or "client_" for its client_cert and client_key.
Result<Certificates> read_certificates(const SecurityFile& file, const std::string& section, const std::string& ca,
                                       std::string_view pair = "") {
  Certificates found;
  SW_ASSIGN(found.authorities, read_named_file(file, ca));
  SW_ASSIGN(found.chain, read_named_file(file, fmt::format("{}.{}cert", section, pair)));
  SW_ASSIGN(found.key, read_named_file(file, fmt::format("{}.{}key", section, pair)));
  if (found.chain.empty() != found.key.empty()) {
    return fail(Errc::kInvalid, "[{0}] has only one of {1}cert and {1}key; give both", section, pair);
  }
  return found;
}

Status read_signing_key(const SecurityFile& file, const std::string& section, std::optional<SigningKey>& key) {
  std::string secret = file.value(section + ".key");
  if (secret.empty()) return {};
  const std::string lifetime = section + ".expires_after_seconds";
  const std::string typed = file.value(lifetime);
  const auto seconds = typed.empty() ? kDefaultTokenSeconds : parse_number(typed, 0, INT32_MAX);
  if (!seconds) return in_setting(lifetime, seconds.error());
  key.emplace(std::move(secret), std::chrono::seconds(*seconds));
  return {};
}

Status read_signing(const SecurityFile& file, Security::Role role, Security& security) {
  SW_TRY(read_signing_key(file, "jwt.signing.read", security.read_key));
  if (role != Security::Role::kClient) return {};
  SW_TRY(read_signing_key(file, "jwt.filer_signing.read", security.filer_read_key));
  return read_signing_key(file, "jwt.filer_signing", security.filer_write_key);
}

Result<std::optional<Certificates>> read_grpc_pair(const SecurityFile& file, const std::string& section,
                                                   const std::string& pair) {
  if (file.value(section + "." + pair + "cert").empty() && file.value(section + "." + pair + "key").empty()) {
    return std::optional<Certificates>();
  }
  SW_ASSIGN(Certificates certificates, read_certificates(file, section, "grpc.ca", pair));
  if (certificates.authorities.empty()) return fail(Errc::kInvalid, "[{}] needs a ca under [grpc]; add it", section);
  // gRPC would find a fault only at each handshake, and not say what it is.
  if (const auto usable = make_tls_context(certificates, true); !usable) return in_setting(section, usable.error());
  return std::optional(std::move(certificates));
}

// An authority may issue certificates that are good only for servers or only for clients, so a section can have both.
Status read_grpc(const SecurityFile& file, const std::string& section, Security& security) {
  SW_ASSIGN(const auto usual, read_grpc_pair(file, section, ""));
  SW_ASSIGN(const auto for_calls, read_grpc_pair(file, section, "client_"));
  if (!usual && !for_calls) return {};
  security.grpc = for_calls ? for_calls : usual;
  security.grpc_server = usual ? usual : for_calls;
  security.allowed_names = split_list(file.value(section + ".allowed_commonnames"));
  security.allowed_suffix = file.value("grpc.allowed_wildcard_domain");
  return {};
}

Result<bool> is_on(const SecurityFile& file, std::string_view key) {
  const std::string typed = file.value(key);
  auto on = typed.empty() ? false : parse_bool(typed);
  return on ? on : in_setting(key, on.error());
}

Status read_https(const SecurityFile& file, Security& security) {
  SW_ASSIGN(const bool enabled, is_on(file, "https.client.enabled"));
  security.encrypts_volume_traffic = enabled || !file.value("https.volume.key").empty();
  if (!enabled) return {};
  SW_ASSIGN(const bool trusts_anybody, is_on(file, "https.client.insecure_skip_verify"));
  SW_ASSIGN(const Certificates certificates, read_certificates(file, "https.client", "https.client.ca"));
  const auto context = make_tls_context(certificates, !trusts_anybody);
  if (!context) return in_setting("https.client", context.error());
  security.https = *context;
  return {};
}

}  // namespace

Result<Security> Security::from(const SecurityFile& file, Role role) {
  Security security{.source = file.path().empty() ? "the WEED_ variables" : file.path().string()};
  Status read = read_signing(file, role, security);
  if (read) read = read_grpc(file, role == Role::kClient ? "grpc.client" : "grpc.volume", security);
  if (read) read = read_https(file, security);
  if (!read) return in_setting(security.source, read.error());
  return security;
}

Result<Security> Security::load(std::string_view choice, Role role) {
  SW_ASSIGN(const SecurityFile file, SecurityFile::find(choice));
  return from(file, role);
}

bool Security::admits(std::string_view common_name) const {
  if (allowed_names.empty() && allowed_suffix.empty()) return true;
  return std::ranges::count(allowed_names, common_name) > 0 ||
         (!allowed_suffix.empty() && common_name.ends_with(allowed_suffix));
}

std::string Security::summary() const {
  std::vector<std::string_view> parts;
  if (read_key) parts.emplace_back("signed reads");
  if (filer_read_key || filer_write_key) parts.emplace_back("the filer's tokens");
  if (grpc) parts.emplace_back("mutual TLS for gRPC");
  if (https) parts.emplace_back("HTTPS");
  return parts.empty() ? "" : fmt::format("{}, from {}", fmt::join(parts, " and "), source);
}

Status Keyring::adopt(Security security) {
  const MutexLock lock(mutex_);
  const auto layers = [](const Security& of) {
    return std::array{of.grpc.has_value(), of.https != nullptr, of.encrypts_volume_traffic};
  };
  if (adopted_ && layers(*current()) != layers(security)) {
    return fail(Errc::kInvalid, "a reload can't turn TLS on or off; restart instead");
  }
  security_->set(std::move(security));
  adopted_ = true;
  return {};
}

std::string Keyring::read_token(FileId id) const {
  const auto security = current();
  return security->read_key ? security->read_key->sign(id, std::chrono::system_clock::now()) : "";
}

}  // namespace sw
