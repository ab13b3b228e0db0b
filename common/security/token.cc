#include "common/security/token.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/security/base64.h"

namespace sw {
namespace {

const unsigned char* unsigned_data(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string to_base64url(std::string_view bytes) {
  std::string text = to_base64(as_bytes(bytes));
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

// Empty if it is not that.
std::string from_base64url(std::string text) {
  std::ranges::replace(text, '-', '+');
  std::ranges::replace(text, '_', '/');
  text.resize((text.size() + 3) / 4 * 4, '=');
  return from_base64(text);
}

std::int64_t unix_seconds(SigningKey::Time time) {
  return std::chrono::floor<std::chrono::seconds>(time.time_since_epoch()).count();
}

Error denied(std::string reason) {
  return {Errc::kDenied, std::move(reason)};
}

}  // namespace

std::string SigningKey::sign(FileId id, Time now) const {
  return sign_claims(fmt::format(R"("fid":"{}")", id), now);
}

std::string SigningKey::sign_for_filer(Time now) const {
  return sign_claims("", now);
}

// `claims` are the members of a JSON object, apart from the expiry.
std::string SigningKey::sign_claims(std::string claims, Time now) const {
  if (lifetime_.count() > 0) {
    claims += fmt::format(R"({}"exp":{})", claims.empty() ? "" : ",", unix_seconds(now + lifetime_));
  }
  const std::string signed_part =
      to_base64url(R"({"alg":"HS256","typ":"JWT"})") + "." + to_base64url("{" + claims + "}");
  return signed_part + "." + signature_of(signed_part);
}

// The header is not read: only one algorithm is accepted, whatever it names.
Status SigningKey::check(std::string_view token, FileId id, Time now) const {
  if (token.empty()) return denied("the cluster signs reads, and there is no token");
  if (token.size() > kMaxTokenLength || std::ranges::count(token, '.') != 2) return denied("the token is malformed");
  const std::string_view signed_part = token.substr(0, token.rfind('.'));
  const std::string_view given = token.substr(signed_part.size() + 1);
  const std::string expected = signature_of(signed_part);
  if (given.size() != expected.size() || ::CRYPTO_memcmp(given.data(), expected.data(), given.size()) != 0) {
    return denied("the token was not signed with the cluster's read key");
  }

  const auto claims =
      nlohmann::json::parse(from_base64url(std::string(signed_part.substr(signed_part.find('.') + 1))), nullptr, false);
  const auto named = claims.find("fid");
  if (named == claims.end() || !named->is_string()) return denied("the token names no file id");
  const auto named_id = FileId::parse(named->get<std::string>());
  if (!named_id || *named_id != id) return denied("the token is for another file id");
  const auto expires = claims.find("exp");
  if (expires != claims.end() && (!expires->is_number() || *expires <= unix_seconds(now))) {
    return denied("the token has expired");
  }
  const auto begins = claims.find("nbf");
  if (begins != claims.end() && (!begins->is_number() || *begins > unix_seconds(now))) {
    return denied("the token is not valid yet");
  }
  return {};
}

std::string SigningKey::signature_of(std::string_view signed_part) const {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  // An all-zero digest would be a signature that anybody can make.
  if (::HMAC(::EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()), unsigned_data(signed_part),
             signed_part.size(), digest.data(), nullptr) == nullptr) {
    return ".";
  }
  return to_base64url({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace sw
