// Brings a chunk's plain bytes from the cluster, and owns the order in which the ways to do so are tried.
//
// A chunk's volume has one or more replicas, which VolumeDirectory puts in order. The nearest are asked by RDMA, which
// costs nothing where it is known to fail. After any failure of that, each replica is asked by HTTP. If all of them say
// that the needle is missing or damaged, their locations may be stale, so the filer is asked and they are tried once
// more. Fetch, in fetcher.cc, is that state machine.
//
// If a server is away, that ends in kUnavailable at once, since the caller holds a buffer that other reads need. The
// caller lets go of it and comes back through with_retries(), which waits for up to the retry time.
//
// Whichever way the bytes came, a whole chunk is checked by its needle's CRC, and a part by block sums.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "client/chunks/direct_reader.h"
#include "client/chunks/http_needles.h"
#include "client/chunks/manifest_cache.h"
#include "client/chunks/range_checker.h"
#include "client/chunks/volume_directory.h"
#include "client/env/env.h"
#include "client/meta/entry.h"
#include "common/base/buffer_pool.h"
#include "common/base/mutex.h"

namespace sw {

struct ChunkRead {
  Chunk chunk;

  // Counted from the chunk's first byte. A part must be as Fetcher::align_to_blocks gives it. An encrypted chunk must
  // be read whole.
  ByteRange range;

  // If the caller uses only this part of `range`, a source that has checks of its own need not fill in the rest.
  std::optional<ByteRange> needed;

  // Nobody is waiting for it, so it makes one round of the servers and no more.
  bool speculative = false;

  // The chunks that will probably be read whole after this one. May be empty.
  std::function<std::vector<Chunk>()> upcoming;

  bool whole() const { return range.length == chunk.range.length; }

  // Where the needed bytes are in a destination for `range`.
  MutableBytes needed_in(MutableBytes destination) const {
    return needed ? destination.subspan(needed->offset - range.offset, needed->length) : destination;
  }
};

// Why the chunk itself rules RDMA out, or null.
const char* rdma_ineligibility(const Chunk& chunk);

// Safe from any thread. kNotFound and kCorrupt are every replica's answer; the caller may hold an old chunk list.
class Fetcher {
 public:
  // RDMA's reader, or the short reason why there is none.
  using Direct = Result<std::unique_ptr<DirectReader>>;

  // It owns `direct`. The references must outlive it.
  Fetcher(VolumeDirectory& volumes, HttpNeedles& http, Direct direct, Duration retry_time, Env& env,
          RangeChecking checking = {}, std::uint64_t manifest_cache_bytes = 16 * kMiB);

  // What to read for `range` of the chunk, so that it can be checked.
  ByteRange align_to_blocks(const Chunk& chunk, ByteRange range) const { return ranges_.align_to_blocks(chunk, range); }

  // Fills `destination`, which has the range's length. It may be swapped for another buffer on the way. It does
  // not wait for a server that is away, since that would hold the buffer: kUnavailable is for `with_retries`. A part
  // gives kNoChecksum if its needle stores no block sums, until the chunk has been read whole or by `learn_sums`.
  Status read(const ChunkRead& request, Buffer& destination);

  // For a chunk that gave kNoChecksum and is too long to hold whole. One such is read at a time.
  Status learn_sums(const Chunk& chunk);

  // Calls `attempt`, which reads the needle `id`, and repeats it for up to the retry time while it says kUnavailable.
  // After such a failure it must hold nothing that other reads need.
  template <typename Attempt>
  Status with_retries(FileId id, const Attempt& attempt) {
    Status first = attempt();
    return first.failed_with(Errc::kUnavailable) ? wait_for_servers(id, std::cref(attempt)) : first;
  }

  // The first of these may wait. The second gives null instead.
  Result<ManifestCache::Members> read_manifest(const Chunk& manifest);
  ManifestCache::Members cached_manifest(const Chunk& manifest) { return manifests_.find(manifest); }

  // What the first server that has the needle says of it. `retry` is for servers that are away.
  enum class Retry { kNo, kYes };
  Result<StoredNeedle> describe(const Chunk& chunk, Retry retry = Retry::kYes);

  // READs as little of the chunk as will show whether it comes by RDMA. If not, the error says why. `pool` is the
  // reader's.
  Status try_rdma(const Chunk& chunk, BufferPool& pool);

 private:
  class Fetch;

  // Runs a Fetch that does without RDMA.
  Status by_http(FileId id, const std::function<Status(const HostPort&)>& request);

  Status wait_for_servers(FileId id, const std::function<Status()>& attempt);
  bool just_gave_up(FileId id);
  void give_up(FileId id);

  Status read_by_http(const HostPort& server, const ChunkRead& request, MutableBytes out);
  Status check_part(const ChunkRead& request, Bytes bytes, std::string_view stored_sums);

  Status check_rdma_allowed(const ChunkRead& request, const Buffer& destination) const;
  void note_fallback(FileId id, std::uint64_t bytes, std::string_view reason);

  // Gives the needle's block sums, if it has any and the request is for a part.
  Result<std::string> read_nearest_by_rdma(const Replicas& replicas, const ChunkRead& request, Buffer& destination);
  Result<std::string> read_by_rdma(const Replicas& replicas, std::size_t index, const ChunkRead& request,
                                   Buffer& destination);
  std::vector<NeedleRange> upcoming_on(const Replicas& replicas, std::size_t index, const ChunkRead& request);

  VolumeDirectory& volumes_;
  HttpNeedles& http_;
  const Direct direct_;
  const Duration retry_time_;
  Env& env_;
  RangeChecker ranges_;
  ManifestCache manifests_;
  std::timed_mutex learning_mutex_;

  Mutex mutex_;
  std::map<FileId, Instant> given_up_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw
