#include "common/seaweed/checksum.h"

#include <isa-l/crc.h>

#include <bit>

namespace sw {

std::uint32_t crc32c(Bytes bytes, std::uint32_t so_far) {
  std::uint32_t state = ~so_far;
  while (!bytes.empty()) {
    const Bytes piece = bytes.first(std::min<std::size_t>(bytes.size(), kGiB));  // ISA-L counts in int
    auto* const data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(piece.data()));
    state = ::crc32_iscsi(data, static_cast<int>(piece.size()), state);
    bytes = bytes.subspan(piece.size());
  }
  return ~state;
}

bool checksum_matches(std::uint32_t computed, std::uint32_t recorded) {
  return recorded == computed || recorded == std::rotr(computed, 15) + 0xa282ead8;
}

}  // namespace sw
