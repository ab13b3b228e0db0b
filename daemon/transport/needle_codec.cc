#include "daemon/transport/needle_codec.h"

#include <isa-l/igzip_lib.h>
#include <openssl/evp.h>

#include <memory>

namespace sw {
namespace {

constexpr std::size_t kKeyBytes = 32;
constexpr std::size_t kNonceBytes = 12;
constexpr std::size_t kTagBytes = 16;
constexpr std::size_t kLargestInput = kGiB;  // both libraries count in 32 bits

using CipherContext = std::unique_ptr<EVP_CIPHER_CTX, decltype(&::EVP_CIPHER_CTX_free)>;

unsigned char* octets(const void* data) {
  return static_cast<unsigned char*>(const_cast<void*>(data));
}

}  // namespace

bool looks_like_gzip(Bytes bytes) {
  return as_text(bytes).starts_with("\x1f\x8b");
}

Result<std::size_t> gunzip(Bytes compressed, MutableBytes out) {
  if (compressed.size() > kLargestInput || out.size() > kLargestInput) return fail(Errc::kCorrupt, "gzip too large");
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
  if (key.size() != kKeyBytes || sealed.size() < kNonceBytes + kTagBytes || sealed.size() > kLargestInput) {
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

}  // namespace sw
