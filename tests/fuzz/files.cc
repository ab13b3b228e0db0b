// Files on a local disk: a volume's three, and the disk cache's.
#include <map>

#include "client/chunks/disk_cache/chunk_file.h"
#include "common/seaweed/checksum.h"
#include "exporter/needle_index.h"
#include "exporter/volume_info.h"
#include "tests/fuzz/fuzz.h"

namespace sw::fuzz {
namespace {

using namespace exporter;
using namespace std::string_literals;

ReadOnlyFile file_of(std::string_view content) {
  return *ReadOnlyFile::open(MemoryFile(content).path());
}

std::string index_record(std::uint64_t id, std::uint32_t offset, std::uint32_t size, std::string_view high = "") {
  return big_endian(id, 8) + big_endian(offset / 8, 4) + std::string(high) + big_endian(size, 4);
}

// A byte for the width and for how many bytes the file grows at a time, then the file.
SW_FUZZ(needle_index, "\x20" + index_record(2, 8, 5) + index_record(1, 48, 9) + index_record(2, 96, UINT32_MAX),
        "\xff" + index_record(7, 8, 5, "\0"s) + index_record(7, 8, 6, "\1")) {
  const auto choice = take<std::uint8_t>(input);
  const IndexWidth width = choice % 2 == 0 ? IndexWidth::kStandard : IndexWidth::kLargeDisk;
  const ReadOnlyFile idx = file_of(input);
  static_cast<void>(infer_index_width(idx, idx));
  NeedleIndex index(width);
  for (std::size_t size = 0; size < input.size();) {
    size = std::min(input.size(), size + 1 + choice * std::size_t{4});
    if (!index.catch_up(idx, size)) return;
  }

  std::map<NeedleId, std::optional<NeedleLocation>> model;
  while (input.size() >= raw(width)) {
    const auto id = take<NeedleId>(input);
    std::uint64_t units = take<std::uint32_t>(input);
    if (width == IndexWidth::kLargeDisk) units += std::uint64_t{take<std::uint8_t>(input)} << 32;
    const auto size = take<std::uint32_t>(input);
    model[id] = units == 0 || size > INT32_MAX ? std::nullopt : std::optional(NeedleLocation{units * 8, size});
  }
  for (const auto& [id, location] : model) SW_PROMISE(index.find(id) == location);
}

// A .dat with one needle, which `fields` follow.
std::string volume(char version, const std::string& fields) {
  const std::string body = version == 1 ? "hello" : big_endian(5, 4) + "hello" + fields;
  return version + big_endian(0, 7) + big_endian(0xc00c1e, 4) + big_endian(1, 8) + big_endian(body.size(), 4) + body +
         big_endian(crc32c(as_bytes("hello")), 4) + big_endian(1'700'000'000'000'000'000, 8);
}

SW_FUZZ(needle, volume(1, ""), volume(2, "\0"s), volume(3, "\x1e\1n\1m" + big_endian(1'700'000'000, 5) + "\5\6")) {
  constexpr std::uint64_t kOffset = 8;
  const ReadOnlyFile dat = file_of(input);
  const auto superblock = Superblock::read(dat);
  const auto header = NeedleHeader::read(dat, kOffset);
  if (!superblock || !header) return;
  const NeedleLocation location{kOffset, header->body_size};
  const WallTime now(std::chrono::seconds(1'700'000'001));
  const FileId id{.needle = header->id, .cookie = header->cookie};
  SW_PROMISE(!Needle::read(dat, *superblock, {id.volume, id.needle, Cookie{raw(id.cookie) ^ 1}}, location, now));

  const auto needle = Needle::read(dat, *superblock, id, location, now);
  if (!needle) return;
  // A key for these bytes opens nothing but this needle.
  const ByteRange granted = needle->in_file({0, needle->length});
  SW_PROMISE(ByteRange{kOffset + 16, header->body_size}.contains(granted) && granted.end() <= input.size());
  SW_PROMISE(needle->expires > now);
  const std::uint32_t crc = crc32c(as_bytes(input.substr(granted.offset, granted.length)));
  SW_PROMISE(needle->check_crc(dat).ok() == checksum_matches(crc, needle->crc));
}

SW_FUZZ(volume_info, R"({"files": [], "version": 3, "bytesOffset": 4})", R"({"files": [{}], "bytesOffset": 5.0})") {
  const VolumeInfo info = VolumeInfo::read(MemoryFile(input).path());
  if (info.tiered_out || info.index_width) SW_PROMISE(input.find('{') != std::string_view::npos);
}

// A chunk's length, a range of it, and pairs of a place and a byte that damage its file.
SW_FUZZ(cached_chunk, "\x30\x01\x0f\xff\x20\x02"s, "\0\x10\0\0\0\x0f\0\x03\x01"s, disk_cache::ChunkName{}.str()) {
  if (const auto name = disk_cache::ChunkName::parse(input)) SW_PROMISE(name->str() == input);

  const std::size_t length = 1 + take<std::uint16_t>(input) % (4 * disk_cache::kBlock);
  const std::size_t offset = take<std::uint16_t>(input) % length;
  std::string out(1 + take<std::uint16_t>(input) % (length - offset), '\0');
  static const std::string chunk = [] {
    std::string text;
    while (text.size() < 5 * disk_cache::kBlock) text += std::to_string(text.size());
    return text;
  }();
  std::string image = chunk.substr(0, disk_cache::file_size_for(length));
  disk_cache::complete_image({}, length, std::as_writable_bytes(std::span(image)));
  const bool damaged = !input.empty();
  // A CRC is sure to notice only so much.
  for (int flips = 0; flips < 3 && !input.empty(); ++flips) {
    char& victim = image[take<std::uint16_t>(input) % image.size()];
    victim = static_cast<char>(victim ^ 1 << take<std::uint8_t>(input) % 8);
  }
  const Status read =
      disk_cache::read_checked(MemoryFile(image).fd(), {}, length, offset, std::as_writable_bytes(std::span(out)));
  SW_PROMISE(read ? out == chunk.substr(offset, out.size()) : damaged);
}

}  // namespace
}  // namespace sw::fuzz
