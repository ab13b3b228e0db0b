#include "client/chunks/block_sums.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/seaweed/checksum.h"
#include "common/security/base64.h"

namespace sw {
namespace {

static_assert(std::endian::native == std::endian::little, "the sums are stored as they lie in memory");

std::uint64_t parts_in(std::uint64_t length, std::uint64_t part) {
  return (length + part - 1) / part;
}

std::uint64_t block_size(std::uint64_t chunk_length) {
  return std::clamp(std::bit_ceil(parts_in(chunk_length, BlockSums::kDefaultBlockCount)), BlockSums::kMinBlock,
                    BlockSums::kMaxBlock);
}

std::string prefix_for(std::uint64_t chunk_length) {
  return fmt::format("1 {} ", chunk_length);
}

// The needle's CRC does not cover the sums, and damage to them must not condemn good data.
std::uint32_t crc_of(const std::vector<std::uint32_t>& sums) {
  return crc32c(std::as_bytes(std::span(sums)));
}

}  // namespace

ByteRange BlockSums::blocks_around(ByteRange range, std::uint64_t chunk_length) {
  const std::uint64_t block = block_size(chunk_length);
  return ByteRange::between(range.offset / block * block, std::min(parts_in(range.end(), block) * block, chunk_length));
}

std::optional<BlockSums> BlockSums::parse(std::string_view text, std::uint64_t chunk_length) {
  const std::string prefix = prefix_for(chunk_length);
  if (!text.starts_with(prefix)) return std::nullopt;
  const std::string bytes = from_base64(text.substr(prefix.size()));
  const std::uint64_t words = parts_in(chunk_length, block_size(chunk_length)) + 1;
  if (bytes.size() != words * sizeof(std::uint32_t)) return std::nullopt;

  BlockSums parsed(chunk_length);
  parsed.appended_ = chunk_length;
  parsed.sums_.resize(words);
  std::memcpy(parsed.sums_.data(), bytes.data(), bytes.size());
  const std::uint32_t recorded = parsed.sums_.back();
  parsed.sums_.pop_back();
  return crc_of(parsed.sums_) == recorded ? std::optional(std::move(parsed)) : std::nullopt;
}

BlockSums::BlockSums(std::uint64_t chunk_length) : length_(chunk_length) {}

void BlockSums::append(Bytes bytes) {
  const std::uint64_t block = block_size(length_);
  bytes = bytes.first(std::min(bytes.size(), length_ - appended_));
  while (!bytes.empty()) {
    if (appended_ % block == 0) sums_.push_back(0);
    const Bytes piece = bytes.first(std::min(bytes.size(), block - appended_ % block));
    sums_.back() = crc32c(piece, sums_.back());
    appended_ += piece.size();
    bytes = bytes.subspan(piece.size());
  }
}

std::string BlockSums::str() const {
  std::vector<std::uint32_t> words = sums_;
  words.push_back(crc_of(sums_));
  return prefix_for(length_) + to_base64(std::as_bytes(std::span(words)));
}

Status BlockSums::check(std::uint64_t offset, Bytes blocks) const {
  const ByteRange range{offset, blocks.size()};
  if (range.end() > appended_ || blocks_around(range, length_) != range) {
    return fail(Errc::kCorrupt, "{} bytes at {} are not whole blocks", range.length, offset);
  }
  const std::uint64_t block = block_size(length_);
  for (std::uint64_t at = 0; at < blocks.size(); at += block) {
    if (crc32c(blocks.subspan(at, std::min(block, blocks.size() - at))) != sums_[(offset + at) / block]) {
      return fail(Errc::kCorrupt, "bad CRC in the block at {}", offset + at);
    }
  }
  return {};
}

}  // namespace sw
