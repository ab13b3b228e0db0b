#pragma once

#include "common/base/buffer_pool.h"
#include "daemon/filer/entry.h"
#include "daemon/transport/http_client.h"

namespace sw {

// Reads a chunk's plain bytes from one volume server over HTTP. Safe from any thread.
//
// kUnavailable: the server is away or overloaded. kNotFound: it has no such needle. kCorrupt: the answer failed a
// check. After a failure, `out` holds nothing of use.
class HttpNeedles {
 public:
  // The most that a needle may take, as stored or inflated, when it has to be held whole.
  static constexpr std::uint64_t kLargestNeedle = 512 * kMiB;
  static constexpr std::uint64_t kLargestManifest = 64 * kMiB;

  // `scratch` holds gzip and encrypted needles while they are decoded.
  HttpNeedles(HttpClient& http, BufferPool& scratch) : http_(http), scratch_(scratch) {}

  // All of the chunk, with the needle's CRC checked. `out` has the chunk's length.
  Status read_whole(const HostPort& server, const Chunk& chunk, MutableBytes out);

  // Part of an unencrypted chunk, for which there is no CRC.
  Status read_range(const HostPort& server, FileId id, std::uint64_t offset, MutableBytes out);

  Result<std::vector<Chunk>> read_manifest(const HostPort& server, const Chunk& manifest);

 private:
  Result<std::unique_ptr<HttpResponse>> get(const HostPort& server, FileId id, std::string headers);

  HttpClient& http_;
  BufferPool& scratch_;
};

}  // namespace sw
