// What the fetcher needs from RDMA. client/chunks/rdma implements it; tests can too.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/chunks/checksum_source.h"
#include "common/base/buffer_pool.h"
#include "common/base/bytes.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"

namespace sw {

// Part of a needle's stored bytes.
struct NeedleRange {
  FileId id;
  ByteRange range;
  std::int64_t stamp = 0;  // the chunk's: it tells apart two uses of one file id, which a restarted master can cause
};

struct DirectRead {
  const HostPort& server;  // the volume server's HTTP address
  NeedleRange wanted;

  // The range starts at 0 and is all that the chunk uses of its needle, so the needle's CRC must be checked before
  // success is reported. If the needle is longer than the range, as after a truncate, the read is refused.
  bool verify = false;

  // What the caller expects to read next from this server, in order, all with `verify`. May be empty. It is called
  // only when a control call has to be made anyway, so that one call prepares many reads.
  std::function<std::vector<NeedleRange>()> upcoming;

  // For a volume server that grants keys itself: its gRPC port, if the filer named one, and what to check READs by.
  std::optional<std::uint16_t> grpc_port;
  ChecksumSource* checksums = nullptr;

  // For a read without `verify`: takes the needle's stored block sums, if the server sent any. The caller checks them.
  std::string* block_sums = nullptr;
};

// Reads needle bytes straight out of a volume server's memory. Safe from any thread.
class DirectReader {
 public:
  virtual ~DirectReader() = default;

  // Fills `destination`, a pooled buffer of the range's length, and waits no longer than the configured timeouts.
  // An error's message is the short reason for the fallback's log line; the caller then uses HTTP. If a READ may
  // still be running after a failure, the reader keeps the buffer until it is safe, and leaves `destination` empty.
  // kUnavailable means that this server has no RDMA just now, whatever the needle: another replica may.
  virtual Status read(const DirectRead& request, Buffer& destination) = 0;

  // Waits for a connection to this server's exporter. An error names the cause and the cure. A server that grants keys
  // itself can't be connected to without a needle, so its offer is enough.
  virtual Status connect(const HostPort& server) = 0;

  // How many servers that can be reached have yet to get leases back.
  virtual std::size_t servers_with_leases() const { return 0; }
};

}  // namespace sw
