#include "client/chunks/needle_codec.h"

#include <isa-l/igzip_lib.h>
#include <openssl/evp.h>

#include <array>
#include <memory>

#include "common/base/random.h"
#include "common/security/base64.h"

namespace sw {
namespace {

constexpr std::size_t kKeyBytes = 32;
constexpr std::size_t kNonceBytes = 12;
constexpr std::size_t kTagBytes = 16;
constexpr std::size_t kMaxInputSize = kGiB;  // both libraries count in 32 bits

using CipherContext = std::unique_ptr<EVP_CIPHER_CTX, decltype(&::EVP_CIPHER_CTX_free)>;

unsigned char* octets(const void* data) {
  return static_cast<unsigned char*>(const_cast<void*>(data));
}

}  // namespace

bool looks_like_gzip(Bytes bytes) {
  return as_text(bytes).starts_with("\x1f\x8b");
}

Result<std::size_t> gunzip(Bytes compressed, MutableBytes out) {
  if (compressed.size() > kMaxInputSize || out.size() > kMaxInputSize) return fail(Errc::kCorrupt, "gzip too large");
  const auto state = std::make_unique_for_overwrite<inflate_state>();
  std::size_t written = 0;
  // A gzip file may be several members in a row.
  while (written < out.size() && !compressed.empty()) {
    ::isal_inflate_init(state.get());
    state->crc_flag = ISAL_GZIP;
    state->next_in = octets(compressed.data());
    state->avail_in = static_cast<std::uint32_t>(compressed.size());
    state->next_out = octets(out.data() + written);
    state->avail_out = static_cast<std::uint32_t>(out.size() - written);
    const int code = ::isal_inflate(state.get());
    written = out.size() - state->avail_out;
    if (code != ISAL_DECOMP_OK || (written < out.size() && state->block_state != ISAL_BLOCK_FINISH)) {
      return fail(Errc::kCorrupt, "bad gzip data");
    }
    compressed = compressed.last(state->avail_in);
  }
  return written;
}

Result<MutableBytes> decrypt(MutableBytes sealed, std::string_view key) {
  if (key.size() != kKeyBytes || sealed.size() < kNonceBytes + kTagBytes || sealed.size() > kMaxInputSize) {
    return fail(Errc::kCorrupt, "cannot decrypt {} bytes with a key of {}", sealed.size(), key.size());
  }
  const MutableBytes text = sealed.subspan(kNonceBytes, sealed.size() - kNonceBytes - kTagBytes);
  const CipherContext context(::EVP_CIPHER_CTX_new(), &::EVP_CIPHER_CTX_free);
  unsigned char* const data = octets(text.data());
  int length = 0;
  if (!context ||
      ::EVP_DecryptInit_ex(context.get(), ::EVP_aes_256_gcm(), nullptr, octets(key.data()), octets(sealed.data())) !=
          1 ||
      ::EVP_DecryptUpdate(context.get(), data, &length, data, static_cast<int>(text.size())) != 1 ||
      ::EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_SET_TAG, kTagBytes, sealed.last(kTagBytes).data()) != 1 ||
      ::EVP_DecryptFinal_ex(context.get(), data + length, &length) != 1) {
    return fail(Errc::kCorrupt, "decryption failed: wrong key or damaged needle");
  }
  return text;
}

Result<std::string> encrypt(std::span<const Bytes> plain, MutableBytes sealed) {
  static_assert(kCipherOverhead == kNonceBytes + kTagBytes);
  std::string key(kKeyBytes, '\0');
  fill_random(std::as_writable_bytes(std::span(key)));
  fill_random(sealed.first(kNonceBytes));

  const CipherContext context(::EVP_CIPHER_CTX_new(), &::EVP_CIPHER_CTX_free);
  bool ok = context && ::EVP_EncryptInit_ex(context.get(), ::EVP_aes_256_gcm(), nullptr, octets(key.data()),
                                            octets(sealed.data())) == 1;
  unsigned char* out = octets(sealed.data() + kNonceBytes);
  int length = 0;
  for (const Bytes piece : plain) {
    ok = ok &&
         ::EVP_EncryptUpdate(context.get(), out, &length, octets(piece.data()), static_cast<int>(piece.size())) == 1;
    out += length;
  }
  ok = ok && ::EVP_EncryptFinal_ex(context.get(), out, &length) == 1 &&
       ::EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_GET_TAG, kTagBytes, sealed.last(kTagBytes).data()) == 1;
  if (!ok) return fail(Errc::kIo, "OpenSSL could not encrypt a chunk");
  return key;
}

Result<std::string> md5_in_base64(std::span<const Bytes> pieces) {
  // It only names content, so it is allowed where OpenSSL is held to FIPS.
  static const EVP_MD* const md5 = ::EVP_MD_fetch(nullptr, "MD5", "-fips");
  const std::unique_ptr<EVP_MD_CTX, decltype(&::EVP_MD_CTX_free)> context(::EVP_MD_CTX_new(), &::EVP_MD_CTX_free);
  bool ok = md5 != nullptr && context && ::EVP_DigestInit_ex(context.get(), md5, nullptr) == 1;
  for (const Bytes piece : pieces) ok = ok && ::EVP_DigestUpdate(context.get(), piece.data(), piece.size()) == 1;
  std::array<unsigned char, 16> digest{};
  if (!ok || ::EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) != 1) {
    return fail(Errc::kIo, "OpenSSL offers no MD5, which S3's ETags need");
  }
  return to_base64(std::as_bytes(std::span(digest)));
}

}  // namespace sw
