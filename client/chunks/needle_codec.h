// What happens to a chunk on its way into a needle and back. Bad input is kCorrupt.
#pragma once

#include <string>
#include <string_view>

#include "common/base/bytes.h"
#include "common/base/result.h"

namespace sw {

bool looks_like_gzip(Bytes bytes);

// Stops when `out` is full, so that a small needle can't cost more than its chunk's size. Returns the bytes written.
Result<std::size_t> gunzip(Bytes compressed, MutableBytes out);

// AES-256-GCM over nonce, ciphertext and tag. Works in place and returns the part that is the plain text.
Result<MutableBytes> decrypt(MutableBytes sealed, std::string_view key);

// How much longer a chunk gets when it is encrypted.
inline constexpr std::size_t kCipherOverhead = 28;

// The reverse of decrypt, into `sealed`, which has exactly that much more room. Returns the new key.
Result<std::string> encrypt(std::span<const Bytes> plain, MutableBytes sealed);

Result<std::string> md5_in_base64(std::span<const Bytes> pieces);

}  // namespace sw
