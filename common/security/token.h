// The JSON web tokens with which SeaweedFS lets one needle be read, or its filer be asked. Neither a key nor a token
// may be logged.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/seaweed/file_id.h"

namespace sw {

class SigningKey {
 public:
  using Time = std::chrono::system_clock::time_point;

  static constexpr std::size_t kMaxTokenLength = 1024;

  // With a lifetime of 0, tokens never expire.
  SigningKey(std::string secret, std::chrono::seconds lifetime) : secret_(std::move(secret)), lifetime_(lifetime) {}

  std::string sign(FileId id, Time now) const;

  // A filer's token names no needle.
  std::string sign_for_filer(Time now) const;

  // kDenied, saying why, unless this key has signed `token` with HS256 for just this file id, and it holds now.
  Status check(std::string_view token, FileId id, Time now) const;

 private:
  std::string sign_claims(std::string claims, Time now) const;
  std::string signature_of(std::string_view signed_part) const;

  std::string secret_;
  std::chrono::seconds lifetime_;
};

}  // namespace sw
