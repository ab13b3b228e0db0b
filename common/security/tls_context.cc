#include "common/security/tls_context.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <vector>

namespace sw {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&::X509_free)>;

auto reader_of(const std::string& text) {
  return std::unique_ptr<BIO, decltype(&::BIO_free)>(::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                                                     ::BIO_free);
}

// OpenSSL would otherwise ask on the terminal.
int no_passphrase(char* /*out*/, int /*size*/, int /*writing*/, void* /*context*/) {
  return -1;
}

std::vector<Certificate> certificates_in(const std::string& text) {
  const auto reader = reader_of(text);
  std::vector<Certificate> found;
  while (X509* const next = ::PEM_read_bio_X509(reader.get(), nullptr, no_passphrase, nullptr)) {
    found.emplace_back(next, ::X509_free);
  }
  ::ERR_clear_error();
  return found;
}

Status trust(SSL_CTX* context, const std::string& authorities) {
  if (authorities.empty()) {
    ::SSL_CTX_set_default_verify_paths(context);
    return {};
  }
  const auto found = certificates_in(authorities);
  if (found.empty()) return fail(Errc::kInvalid, "the ca file holds no certificate in PEM form");
  for (const Certificate& one : found) ::X509_STORE_add_cert(::SSL_CTX_get_cert_store(context), one.get());
  // As in Go, what is listed is trusted even if it is not a root.
  ::X509_VERIFY_PARAM_set_flags(::SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  return {};
}

Status present(SSL_CTX* context, const Certificates& certificates) {
  const auto chain = certificates_in(certificates.chain);
  if (chain.empty()) return fail(Errc::kInvalid, "the cert file holds no certificate in PEM form");
  const std::unique_ptr<EVP_PKEY, decltype(&::EVP_PKEY_free)> key(
      ::PEM_read_bio_PrivateKey(reader_of(certificates.key).get(), nullptr, no_passphrase, nullptr), ::EVP_PKEY_free);
  ::ERR_clear_error();
  if (!key) return fail(Errc::kInvalid, "the key file holds no key in PEM form without a passphrase");
  if (::SSL_CTX_use_cert_and_key(context, chain.front().get(), key.get(), nullptr, 1) != 1) {
    return fail(Errc::kInvalid, "the key does not go with the certificate ({})", take_tls_error());
  }
  for (std::size_t at = 1; at < chain.size(); ++at) SSL_CTX_add1_chain_cert(context, chain[at].get());
  return {};
}

}  // namespace

Result<std::shared_ptr<SSL_CTX>> make_tls_context(const Certificates& certificates, bool verify_server) {
  std::shared_ptr<SSL_CTX> context(::SSL_CTX_new(::TLS_client_method()), ::SSL_CTX_free);
  if (!context) return fail(Errc::kIo, "OpenSSL does not start: {}", take_tls_error());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_read_ahead(context.get(), 1);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE);
  ::SSL_CTX_set_verify(context.get(), verify_server ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  SW_TRY(trust(context.get(), certificates.authorities));
  if (!certificates.chain.empty()) SW_TRY(present(context.get(), certificates));
  return context;
}

std::string take_tls_error() {
  const char* const reason = ::ERR_reason_error_string(::ERR_get_error());
  ::ERR_clear_error();
  return reason == nullptr ? "no reason given" : reason;
}

}  // namespace sw
