// security.toml, and the tokens that clients show.
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>

#include "common/security/security_file.h"
#include "common/security/token.h"
#include "tests/fuzz/fuzz.h"

namespace sw::fuzz {
namespace {

SW_FUZZ(security_file, "[jwt.signing.read]\nkey = \"s\\u0041\" # c\nexpires_after_seconds = 10\n",
        "grpc = {ca = '''x''', client.cert = 'y'}\n[[a]]\nb = [1.5, true, 1979-05-27T07:32:00Z, 0x1f]\n") {
  const auto file = SecurityFile::parse(input, "file");
  if (file) {
    SW_PROMISE(file->value("jwt.signing.read.key").size() <= input.size());
  } else {
    SW_PROMISE(file.error().message.size() < 100);  // it quotes nothing
  }
}

std::string base64url(Bytes bytes) {
  std::string text(bytes.size() * 2 + 5, '\0');
  text.resize(::EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                                reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size())));
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

std::string signed_with(std::string_view secret, const std::string& text) {
  std::array<unsigned char, 32> digest{};
  ::HMAC(::EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
         reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(), nullptr);
  return text + "." + base64url(std::as_bytes(std::span(digest)));
}

// Tried as a whole token, and, properly signed, as its claims.
SW_FUZZ(token, R"({"fid":"6,01d9fddf3e","exp":2000,"nbf":1.5})", signed_with("other", "e30.e30")) {
  const SigningKey key("secret", {});
  const FileId id = *FileId::parse("6,01d9fddf3e");
  const SigningKey::Time now(std::chrono::seconds(1000));
  SW_PROMISE(key.check(input, id, now).failed_with(Errc::kDenied));
  static_cast<void>(key.check(signed_with("secret", "e30." + std::string(input)), id, now));

  const std::string token = signed_with("secret", "e30." + base64url(as_bytes(input)));
  if (key.check(token, id, now)) SW_PROMISE(!key.check(token, {id.volume, id.needle, Cookie{}}, now));
}

}  // namespace
}  // namespace sw::fuzz
