// The layout of a .dat file: a superblock, then needles. Every error is a refusal.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"
#include "exporter/read_only_file.h"

namespace sw::exporter {

struct Superblock {
  static constexpr std::uint8_t kNewestVersion = 3;

  std::uint8_t version = 0;    // of the needle layout, 1 to 3
  std::uint16_t revision = 0;  // grows with each vacuum

  static Result<Superblock> read(const ReadOnlyFile& dat);
  bool operator==(const Superblock&) const = default;
};

// Where the index says that a needle is.
struct NeedleLocation {
  std::uint64_t offset = 0;     // of its header
  std::uint32_t body_size = 0;  // the payload with the fields around it

  auto operator<=>(const NeedleLocation&) const = default;
};

struct NeedleHeader {
  static constexpr std::size_t kSize = 16;

  Cookie cookie{};
  NeedleId id{};
  std::uint32_t body_size = 0;

  static Result<NeedleHeader> read(const ReadOnlyFile& dat, std::uint64_t offset);
};

// A needle whose stored bytes are the very bytes that were uploaded.
struct Needle {
  NeedleId id{};
  NeedleLocation location;
  std::uint64_t payload_offset = 0;
  std::uint32_t length = 0;
  std::uint32_t crc = 0;
  WallTime expires = WallTime::max();

  // The access boundary: refuses unless the header agrees with `id` and `location`, and the needle is whole, plain and
  // alive at `now`. Without the right cookie, nothing is told about a sound needle.
  static Result<Needle> read(const ReadOnlyFile& dat, Superblock superblock, const FileId& id, NeedleLocation location,
                             WallTime now);

  // Where a range of the payload lies in the .dat.
  ByteRange in_file(ByteRange range) const { return {payload_offset + range.offset, range.length}; }

  Status check_crc(const ReadOnlyFile& dat) const;

  // The text that its writer stored for clients to check ranges by. Empty if there is none.
  Result<std::string> block_sums(const ReadOnlyFile& dat) const;

  auto operator<=>(const Needle&) const = default;
};

}  // namespace sw::exporter
