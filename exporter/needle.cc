#include "exporter/needle.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <vector>

#include "common/seaweed/checksum.h"
#include "exporter/big_endian.h"
#include "exporter/refusal.h"

namespace sw::exporter {
namespace {

constexpr std::size_t kLengthSize = 4;
constexpr std::size_t kCrcSize = 4;
constexpr std::size_t kAppendTimeSize = 8;
constexpr std::size_t kModifiedSize = 5;
constexpr std::size_t kTtlSize = 2;
constexpr std::size_t kPairsLengthSize = 2;

// Flags, name, mime type, time, TTL and header pairs, each at its longest.
constexpr std::size_t kMaxFieldsLength = 1 + 256 + 256 + kModifiedSize + kTtlSize + kPairsLengthSize + 65535;

enum Flag : std::uint8_t {
  kGzip = 0x01,
  kHasName = 0x02,
  kHasMime = 0x04,
  kHasModified = 0x08,
  kHasTtl = 0x10,
  kHasPairs = 0x20,
  kUnassigned = 0x40,
  kChunkList = 0x80,
};

// What follows the payload inside the body.
struct Fields {
  std::uint8_t flags = 0;
  std::uint64_t modified_seconds = 0;
  std::uint64_t ttl_seconds = 0;
  Bytes pairs;  // a JSON object
};

Error corrupt(std::string_view what) {
  return fail(refusal::kCorrupt, "corrupt: {}", what);
}

std::uint64_t ttl_seconds(std::uint8_t count, std::uint8_t unit) {
  constexpr std::uint64_t kDay = 86400;
  constexpr std::array<std::uint64_t, 7> kUnits = {0, 60, 3600, kDay, 7 * kDay, 30 * kDay, 365 * kDay};
  return unit < kUnits.size() ? count * kUnits[unit] : 0;
}

// `bytes` is not empty.
Result<Fields> parse_fields(Bytes bytes) {
  Fields fields{.flags = load_big_endian<std::uint8_t>(bytes, 0)};
  // A later SeaweedFS might mark another encoding of the payload with it.
  if ((fields.flags & kUnassigned) != 0) return Error{refusal::kCorrupt, "unknown volume format: a needle's flag 0x40"};
  std::size_t at = 1;
  const auto room_for = [&](std::size_t size) -> Status {
    if (at + size > bytes.size()) return corrupt("the needle's fields overrun it");
    return {};
  };
  for (const Flag text : {kHasName, kHasMime}) {
    if ((fields.flags & text) == 0) continue;
    SW_TRY(room_for(1));
    at += 1 + load_big_endian<std::uint8_t>(bytes, at);
  }
  if ((fields.flags & kHasModified) != 0) {
    SW_TRY(room_for(kModifiedSize));
    fields.modified_seconds =
        std::uint64_t{load_big_endian<std::uint8_t>(bytes, at)} << 32 | load_big_endian<std::uint32_t>(bytes, at + 1);
    at += kModifiedSize;
  }
  if ((fields.flags & kHasTtl) != 0) {
    SW_TRY(room_for(kTtlSize));
    fields.ttl_seconds =
        ttl_seconds(load_big_endian<std::uint8_t>(bytes, at), load_big_endian<std::uint8_t>(bytes, at + 1));
  }
  SW_TRY(room_for(0));
  if ((fields.flags & kHasPairs) != 0 && room_for(kPairsLengthSize))
    fields.pairs = bytes.subspan(at + kPairsLengthSize);
  return fields;
}

// Saturates, since both times come from the file.
WallTime expiry(const Fields& fields, std::optional<std::uint64_t> appended_ns) {
  constexpr std::uint64_t kNsPerSecond = 1'000'000'000;
  constexpr std::uint64_t kLastSecond = WallTime::max().time_since_epoch().count() / kNsPerSecond;
  const std::uint64_t end = (appended_ns ? *appended_ns / kNsPerSecond : fields.modified_seconds) + fields.ttl_seconds;
  if (fields.ttl_seconds == 0 || (fields.flags & kHasModified) == 0 || end >= kLastSecond) return WallTime::max();
  return WallTime(std::chrono::nanoseconds(end * kNsPerSecond + appended_ns.value_or(0) % kNsPerSecond));
}

// Version 1 has nothing in its body but the payload.
Status locate_payload(const ReadOnlyFile& dat, Superblock superblock, Needle& needle) {
  const std::uint32_t body_size = needle.location.body_size;
  needle.payload_offset = needle.location.offset + NeedleHeader::kSize;
  needle.length = body_size;
  if (superblock.version == 1 || body_size == 0) return {};

  std::array<std::byte, kLengthSize> length{};
  SW_TRY(dat.read(needle.payload_offset, length));
  needle.payload_offset += kLengthSize;
  needle.length = load_big_endian<std::uint32_t>(length, 0);
  const std::uint64_t used = std::uint64_t{needle.length} + kLengthSize;
  if (used >= body_size || body_size - used > kMaxFieldsLength) return corrupt("the needle's two sizes disagree");
  return {};
}

}  // namespace

Result<Superblock> Superblock::read(const ReadOnlyFile& dat) {
  std::array<std::byte, 8> bytes{};
  SW_TRY(dat.read(0, bytes));
  const Superblock superblock{load_big_endian<std::uint8_t>(bytes, 0), load_big_endian<std::uint16_t>(bytes, 4)};
  if (superblock.version < 1 || superblock.version > kNewestVersion) {
    return fail(refusal::kCorrupt, "unknown volume format {}", superblock.version);
  }
  return superblock;
}

Result<NeedleHeader> NeedleHeader::read(const ReadOnlyFile& dat, std::uint64_t offset) {
  std::array<std::byte, NeedleHeader::kSize> bytes{};
  SW_TRY(dat.read(offset, bytes));
  return NeedleHeader{Cookie{load_big_endian<std::uint32_t>(bytes, 0)},
                      NeedleId{load_big_endian<std::uint64_t>(bytes, 4)}, load_big_endian<std::uint32_t>(bytes, 12)};
}

Result<Needle> Needle::read(const ReadOnlyFile& dat, Superblock superblock, const FileId& id, NeedleLocation location,
                            WallTime now) {
  SW_ASSIGN(const auto header, NeedleHeader::read(dat, location.offset));
  if (header.id != id.needle || header.body_size != location.body_size) {
    return corrupt("the index and the needle's header disagree");
  }
  if (header.cookie != id.cookie) return refusal::not_found();

  Needle needle{.id = id.needle, .location = location};
  SW_TRY(locate_payload(dat, superblock, needle));

  // Reading what follows the payload also proves that the file holds all of it.
  const std::uint64_t payload_end = needle.payload_offset + needle.length;
  const std::size_t fields_size = location.offset + NeedleHeader::kSize + location.body_size - payload_end;
  const bool has_append_time = superblock.version == 3;
  std::vector<std::byte> trailer(fields_size + kCrcSize + (has_append_time ? kAppendTimeSize : 0));
  SW_TRY(dat.read(payload_end, trailer));
  needle.crc = load_big_endian<std::uint32_t>(trailer, fields_size);
  if (fields_size == 0) return needle;

  SW_ASSIGN(const Fields fields, parse_fields(Bytes(trailer).first(fields_size)));
  needle.expires = has_append_time ? expiry(fields, load_big_endian<std::uint64_t>(trailer, fields_size + kCrcSize))
                                   : expiry(fields, std::nullopt);
  if (now >= needle.expires) return Error{refusal::kExpired, "expired"};
  if ((fields.flags & kChunkList) != 0) return Error{refusal::kManifest, "manifest"};
  if ((fields.flags & kGzip) != 0) return Error{refusal::kGzip, "gzip"};
  return needle;
}

Result<std::string> Needle::block_sums(const ReadOnlyFile& dat) const {
  const std::uint64_t payload_end = payload_offset + length;
  std::vector<std::byte> bytes(location.offset + NeedleHeader::kSize + location.body_size - payload_end);
  if (bytes.empty()) return std::string();
  SW_TRY(dat.read(payload_end, bytes));
  SW_ASSIGN(const Fields fields, parse_fields(bytes));
  if (fields.pairs.empty()) return std::string();
  const auto pairs = nlohmann::json::parse(as_text(fields.pairs), nullptr, false);
  const auto found = pairs.find(kBlockSumsPair);
  const auto* const text = found == pairs.end() ? nullptr : found->get_ptr<const std::string*>();
  return text != nullptr && text->size() <= kMaxBlockSumsText ? *text : std::string();
}

Status Needle::check_crc(const ReadOnlyFile& dat) const {
  std::vector<std::byte> buffer(std::min<std::size_t>(length, 64 * kKiB));
  std::uint32_t computed = 0;
  for (std::uint64_t done = 0; done < length; done += buffer.size()) {
    const auto piece = MutableBytes(buffer).first(std::min<std::size_t>(buffer.size(), length - done));
    SW_TRY(dat.read(payload_offset + done, piece));
    computed = crc32c(piece, computed);
  }
  if (!checksum_matches(computed, crc)) return corrupt("the needle fails its CRC");
  return {};
}

}  // namespace sw::exporter
