#pragma once

#include <mutex>

#include "client/chunks/block_sums.h"
#include "client/chunks/checksum_source.h"
#include "client/chunks/needle_route.h"
#include "client/meta/filer.h"
#include "common/base/buffer_pool.h"
#include "common/net/http_client.h"

namespace sw {

struct WriteStyle {
  bool encrypt = false;
  bool sync = false;       // the server syncs its disk before it answers
  bool fail_fast = false;  // as HttpRequest's
};

// A volume's servers, apart from the one that takes an upload.
struct OtherHolders {
  std::vector<HostPort> present;
  std::vector<HostPort> former;  // which that one may still send its copies to
};

// Reads and writes needles on one volume server over HTTP. Safe from any thread.
//
// kUnavailable: the server is away or overloaded. kNotFound: it has no such needle. kCorrupt: the answer failed a
// check. kDenied: it wants a token or TLS that we lack. After a failure, `out` holds nothing of use.
class HttpNeedles final : public ChecksumSource {
 public:
  // The most that a needle may take, as stored or inflated, when it has to be held whole.
  static constexpr std::uint64_t kMaxNeedleSize = 512 * kMiB;
  static constexpr std::uint64_t kMaxManifestSize = 64 * kMiB;

  // For a question that moves no data.
  static constexpr Duration kCheckStallLimit = std::chrono::seconds(10);

  // `scratch` holds gzip and encrypted needles while they are decoded or encoded. The references must outlive this.
  HttpNeedles(HttpClient& http, BufferPool& scratch, VolumeAccess access, const VolumeLocator& filer,
              const Keyring& keyring)
      : http_(http), scratch_(scratch), route_(access, filer, keyring) {}

  // All of the chunk, with the needle's CRC checked. `out` has the chunk's length.
  Status read_whole(const HostPort& server, const Chunk& chunk, MutableBytes out);

  // Unchecked. It returns the block sums that the needle stores, if any.
  Result<std::string> read_part(const HostPort& server, const Chunk& chunk, std::uint64_t offset, MutableBytes out);

  // Reads all of an unencrypted chunk, checks the needle's CRC, and keeps only the sums.
  Result<BlockSums> compute_sums(const HostPort& server, const Chunk& chunk);

  Result<StoredNeedle> describe(const HostPort& server, FileId id, Duration timeout) override;
  Status read_range(const HostPort& server, FileId id, std::uint64_t offset, MutableBytes out) override;

  Result<std::vector<Chunk>> read_manifest(const HostPort& server, const Chunk& manifest);

  // Stores the bytes, never compressed and with block sums, and then makes sure that they are there, also on the
  // volume's other servers, as far as those can be reached. The chunk that it returns starts at offset 0.
  Result<Chunk> write(const HostPort& server, const Assignment& assignment, std::span<const Bytes> plain,
                      WriteStyle style, const OtherHolders& others);

  // As HttpClient's.
  bool any_silent() const { return http_.any_silent(); }
  bool is_silent(const HostPort& server) const { return http_.is_silent(server); }

 private:
  struct Upload {
    std::span<const Bytes> bytes;
    std::string headers;
  };

  Status decode(HttpResponse& response, const Chunk& chunk, std::uint64_t limit, MutableBytes out);
  Status put(const HostPort& server, const Assignment& assignment, const Upload& stored, WriteStyle style,
             const OtherHolders& others);
  Status upload(const HostPort& server, const Assignment& assignment, const Upload& stored, std::string_view query,
                const OtherHolders& others, bool fail_fast = false);
  HttpRequest request_for(const HostPort& server, const Chunk& chunk, std::string_view headers) const;
  Result<std::unique_ptr<HttpResponse>> get(const HttpRequest& request);
  Error explain_range_failure(const HostPort& server, const Chunk& chunk, Error failure);

  HttpClient& http_;
  BufferPool& scratch_;
  const NeedleRoute route_;
  // What is too large for `scratch_` goes on the heap, one at a time.
  std::timed_mutex receiving_mutex_;
  std::timed_mutex inflating_mutex_;
};

}  // namespace sw
