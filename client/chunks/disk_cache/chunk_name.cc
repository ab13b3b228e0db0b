#include "client/chunks/disk_cache/chunk_name.h"

#include <openssl/evp.h>

#include <algorithm>

#include "common/base/parse.h"
#include "common/seaweed/checksum.h"

namespace sw::disk_cache {

Result<ChunkName> ChunkName::of(std::string_view cluster, const Chunk& chunk) {
  static const EVP_MD* const sha256 = ::EVP_MD_fetch(nullptr, "SHA256", nullptr);
  const std::string key =
      fmt::format("{} {} {} {} {} {}", chunk.id, chunk.stamp, chunk.range.length, cluster.size(), cluster, chunk.etag);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  if (sha256 == nullptr || ::EVP_Digest(key.data(), key.size(), digest.data(), nullptr, sha256, nullptr) != 1) {
    return Error{Errc::kUnsupported, "OpenSSL offers no SHA-256"};
  }
  ChunkName name;
  std::ranges::copy(std::as_bytes(std::span(digest)).first(name.digest.size()), name.digest.begin());
  return name;
}

std::optional<ChunkName> ChunkName::parse(std::string_view text) {
  ChunkName name;
  if (text.size() < 2 * name.digest.size()) return std::nullopt;
  for (std::size_t i = 0; i < name.digest.size(); ++i) {
    name.digest[i] = static_cast<std::byte>(parse_digits(text.substr(2 * i, 2), 16).value_or(0));
  }
  return name.str() == text ? std::optional(name) : std::nullopt;
}

std::string ChunkName::str() const {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : digest) {
    text += kDigits[std::to_integer<std::size_t>(byte >> 4)];
    text += kDigits[std::to_integer<std::size_t>(byte) % 16];
  }
  return fmt::format("{}{:08x}", text, crc32c(digest));
}

}  // namespace sw::disk_cache
