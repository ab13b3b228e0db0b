#pragma once

#include <cstdint>
#include <string>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"

namespace sw {

// A needle's payload as it lies in its volume.
struct StoredNeedle {
  std::uint64_t length = 0;
  std::uint32_t crc = 0;
  bool gzip = false;
  std::string block_sums;  // empty if it stores none
};

// What a volume server says of a needle over HTTP, to check bytes that came another way. Safe from any thread.
// kUnavailable: the server is away or overloaded.
class ChecksumSource {
 public:
  virtual ~ChecksumSource() = default;

  // Moves none of the payload.
  virtual Result<StoredNeedle> describe(const HostPort& server, FileId id, Duration timeout) = 0;

  // Part of an unencrypted chunk, for which there is no CRC.
  virtual Status read_range(const HostPort& server, FileId id, std::uint64_t offset, MutableBytes out) = 0;
};

}  // namespace sw
