#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "common/base/result.h"

namespace sw {

// PEM texts, each of which may be empty.
struct Certificates {
  std::string authorities;
  std::string chain;  // our own certificate first
  std::string key;
};

// OpenSSL's settings for a client, safe from any thread. With no authorities, it trusts the system's. Fails if a text
// is not what it should be, or the key is not the certificate's.
Result<std::shared_ptr<SSL_CTX>> make_tls_context(const Certificates& certificates, bool verify_server);

// The calling thread's oldest OpenSSL error, for people. It clears them all.
std::string take_tls_error();

}  // namespace sw
