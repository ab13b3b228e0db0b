#include "client/chunks/disk_cache/chunk_file.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "common/seaweed/checksum.h"

namespace sw::disk_cache {
namespace {

constexpr std::size_t kDigestSize = sizeof(ChunkName::digest);
constexpr std::size_t kCrcSize = 4;

std::uint64_t blocks_in(std::uint64_t length) {
  return (length + kBlock - 1) / kBlock;
}

// Where a block's CRC is, counted from the chunk's end.
std::uint64_t crc_offset(std::uint64_t block) {
  return kDigestSize + block * kCrcSize;
}

bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kBlock == 0;
}

// Moves `size` bytes by `transfer`, with O_DIRECT if that is worth trying and the file system takes it. Returns
// whether it did.
template <typename Transfer>
Result<bool> transfer_all(int fd, bool try_direct, std::size_t size, const char* what, Transfer transfer) {
  bool direct = try_direct && ::fcntl(fd, F_SETFL, O_DIRECT | O_NOATIME) == 0;
  ssize_t count = transfer();
  if (count < 0 && errno == EINVAL && direct && ::fcntl(fd, F_SETFL, O_NOATIME) == 0) {
    direct = false;
    count = transfer();
  }
  if (count < 0) return system_error(what, errno);
  if (static_cast<std::size_t>(count) != size) return fail(Errc::kIo, "{} after {} bytes of {}", what, count, size);
  return direct;
}

void invalidate_pages(int fd, ByteRange range) {
  ::posix_fadvise(fd, static_cast<off_t>(range.offset), static_cast<off_t>(range.length), POSIX_FADV_DONTNEED);
}

// The whole blocks that a read touches. Those that it covers land in its buffer, and the two at its ends here.
class Blocks {
 public:
  Blocks(std::uint64_t offset, MutableBytes out)
      : wanted_{offset, out.size()},
        out_(out),
        all_(ByteRange::between(offset / kBlock * kBlock, blocks_in(wanted_.end()) * kBlock)),
        inner_(ByteRange::between(blocks_in(offset) * kBlock, wanted_.end() / kBlock * kBlock)) {}

  ByteRange range() const { return all_; }

  Result<bool> read(int fd, bool try_direct) {
    std::array<iovec, 3> pieces{};
    int count = 0;
    for (std::uint64_t at = all_.offset; at < all_.end(); at += pieces[count++].iov_len) {
      pieces[count] = {place_of(at), is_inner(at) ? inner_.length : kBlock};
      try_direct = try_direct && is_aligned(place_of(at));
    }
    return transfer_all(fd, try_direct, all_.length, "a read failed",
                        [&] { return ::preadv(fd, pieces.data(), count, static_cast<off_t>(all_.offset)); });
  }

  std::byte* place_of(std::uint64_t block_start) {
    if (is_inner(block_start)) return out_.data() + (block_start - wanted_.offset);
    return block_start == all_.offset ? head_.data() : tail_.data();
  }

  void deliver_ends() {
    for (const std::uint64_t start : {all_.offset, all_.end() - kBlock}) {
      if (is_inner(start)) continue;
      const ByteRange part = wanted_.intersect({start, kBlock});
      std::memcpy(out_.data() + (part.offset - wanted_.offset), place_of(start) + (part.offset - start), part.length);
    }
  }

 private:
  bool is_inner(std::uint64_t block_start) const { return inner_.contains({block_start, kBlock}); }

  alignas(kBlock) std::array<std::byte, kBlock> head_;
  std::array<std::byte, kBlock> tail_;
  const ByteRange wanted_;
  const MutableBytes out_;
  const ByteRange all_;
  const ByteRange inner_;
};

// `start` holds the block that begins at `offset`.
std::uint32_t stored_crc(const std::byte* start, std::uint64_t offset, std::uint64_t chunk_length) {
  return htole32(crc32c({start, std::min<std::size_t>(kBlock, chunk_length - offset)}));
}

}  // namespace

std::uint64_t file_size_for(std::uint64_t chunk_length) {
  return blocks_in(chunk_length + crc_offset(blocks_in(chunk_length))) * kBlock;
}

void complete_image(const ChunkName& name, std::uint64_t chunk_length, MutableBytes image) {
  const MutableBytes trailer = image.subspan(chunk_length);
  std::ranges::fill(trailer, std::byte{});
  std::ranges::copy(name.digest, trailer.begin());
  for (std::uint64_t at = 0; at < chunk_length; at += kBlock) {
    const std::uint32_t crc = stored_crc(image.data() + at, at, chunk_length);
    std::memcpy(trailer.data() + crc_offset(at / kBlock), &crc, kCrcSize);
  }
}

Status write_image(int fd, Bytes image) {
  SW_ASSIGN(const bool direct, transfer_all(fd, is_aligned(image.data()), image.size(), "a write failed",
                                            [&] { return ::pwrite(fd, image.data(), image.size(), 0); }));
  if (!direct) {
    // Only clean pages can be dropped.
    ::sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    invalidate_pages(fd, {0, image.size()});
  }
  return {};
}

Status read_checked(int fd, const ChunkName& name, std::uint64_t chunk_length, std::uint64_t offset, MutableBytes out) {
  ::posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
  Blocks blocks(offset, out);
  std::vector<std::byte> trailer(crc_offset(blocks.range().end() / kBlock));
  SW_TRY(transfer_all(fd, false, trailer.size(), "a read failed",
                      [&] { return ::pread(fd, trailer.data(), trailer.size(), static_cast<off_t>(chunk_length)); }));
  // The trailer of the smallest chunks has brought all of them along.
  SW_ASSIGN(const bool direct, blocks.read(fd, chunk_length >= kBlock));
  if (out.size() == chunk_length) {
    invalidate_pages(fd, {0, file_size_for(chunk_length)});
  } else if (!direct) {
    invalidate_pages(fd, blocks.range());  // the trailer stays for the next range
  }

  if (!std::ranges::equal(name.digest, Bytes(trailer).first(kDigestSize))) {
    return Error{Errc::kCorrupt, "it does not hold the chunk that it is named after"};
  }
  for (std::uint64_t at = blocks.range().offset; at < blocks.range().end(); at += kBlock) {
    const std::uint32_t crc = stored_crc(blocks.place_of(at), at, chunk_length);
    if (std::memcmp(trailer.data() + crc_offset(at / kBlock), &crc, kCrcSize) != 0) {
      return fail(Errc::kCorrupt, "the block at {} fails its CRC", at);
    }
  }
  blocks.deliver_ends();
  return {};
}

}  // namespace sw::disk_cache
