#include "client/chunks/transport.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"
#include "common/telemetry/servers.h"

namespace sw {
namespace {

// The kernel asks again for a page that it failed to read ahead, which must not double the caller's wait.
constexpr Duration kGivingUpHolds = std::chrono::seconds(1);
constexpr std::size_t kMaxGivenUp = 4096;

// This line and the one for success are documented; people's scripts match them.
void note_fallback(FileId id, std::uint64_t bytes, std::string_view reason) {
  telemetry::count_fallback(reason, bytes);
  log::debug("rdma read {} failed ({}); HTTP fallback", id, reason);
}

// Whether no other server need be asked.
bool ends_the_search(const Status& status) {
  return status || status.failed_with(Errc::kInterrupted) || status.failed_with(Errc::kNoChecksum);
}

Error unplaced(FileId id, const Error& why) {
  return fail(why.code, "needle {}; {}", id, why.message);
}

}  // namespace

const char* rdma_ineligibility(const Chunk& chunk) {
  if (chunk.manifest) return "manifest";
  if (!chunk.cipher_key.empty()) return "encrypted";
  if (chunk.compressed) return "gzip";
  return nullptr;
}

Transport::Transport(VolumeDirectory& volumes, HttpNeedles& http, Direct direct, Duration retry_time,
                     const Clock& clock, RangeChecking checking, std::uint64_t manifest_cache_bytes)
    : volumes_(volumes),
      http_(http),
      direct_(std::move(direct)),
      retry_time_(retry_time),
      clock_(clock),
      ranges_(checking),
      manifests_(manifest_cache_bytes) {}

Status Transport::read(const ChunkRead& request, Buffer& destination) {
  const Chunk& chunk = request.chunk;
  if (!request.whole()) SW_TRY(ranges_.can_check(chunk));
  const Status read = read_checked(request, destination);
  const bool gzipped = read && chunk.compressed && chunk.cipher_key.empty();
  if (gzipped || read.failed_with(Errc::kNoChecksum)) telemetry::count_optimizable(chunk.range.length);
  SW_TRY(read);
  if (request.whole()) ranges_.learn(request.chunk, destination.bytes());
  return {};
}

Status Transport::read_checked(const ChunkRead& request, Buffer& destination) {
  const Chunk& chunk = request.chunk;
  bool direct_tried = false;
  return try_servers(chunk.id, request.speculative, [&](const Replicas& replicas, std::size_t index) -> Status {
    if (!std::exchange(direct_tried, true)) {
      const auto sums = read_direct(replicas, request, destination);
      Status direct = sums ? check_part(request, destination.bytes(), *sums) : sums.error();
      if (direct || direct.failed_with(Errc::kNoChecksum)) return direct;
      note_fallback(chunk.id, request.range.length, sums ? "bad CRC" : direct.error().message);
      if (destination.size() != request.range.length) destination = Buffer::on_heap(request.range.length);
    }
    return read_by_http(replicas[index].address, request, destination.bytes());
  });
}

Status Transport::read_by_http(const HostPort& server, const ChunkRead& request, MutableBytes out) {
  const telemetry::Attempt attempt(server, telemetry::Way::kHttpRead, request.chunk.id, request.range.length);
  if (request.whole()) return attempt.end_with(http_.read_whole(server, request.chunk, out));
  const auto sums = http_.read_part(server, request.chunk, request.range.offset, out);
  Status status = sums ? check_part(request, out, *sums) : sums.error();
  static_cast<void>(attempt.end_with(status.failed_with(Errc::kNoChecksum) ? Status() : status));
  return status;
}

Status Transport::check_part(const ChunkRead& request, Bytes bytes, std::string_view stored_sums) {
  return request.whole() ? Status() : ranges_.check(request.chunk, request.range.offset, bytes, stored_sums);
}

Status Transport::learn_sums(const Chunk& chunk) {
  SW_ASSIGN(const auto turn, lock_interruptibly(learning_mutex_));
  if (ranges_.can_check(chunk)) return {};
  note_fallback(chunk.id, chunk.range.length, "larger than the buffer pool");
  return try_servers(chunk.id, false, [&](const Replicas& replicas, std::size_t index) -> Status {
    const HostPort& server = replicas[index].address;
    const telemetry::Attempt attempt(server, telemetry::Way::kHttpRead, chunk.id, chunk.range.length);
    SW_ASSIGN(BlockSums sums, attempt.end_with(http_.compute_sums(server, chunk)));
    ranges_.remember(chunk, std::move(sums));
    return {};
  });
}

Result<ManifestCache::Members> Transport::read_manifest(const Chunk& manifest) {
  if (auto cached = manifests_.find(manifest)) return cached;
  note_fallback(manifest.id, 0, rdma_ineligibility(manifest));
  std::vector<Chunk> members;
  const auto from = [&](const Replicas& replicas, std::size_t index) -> Status {
    const telemetry::Attempt attempt(replicas[index].address, telemetry::Way::kHttpRead, manifest.id, 0);
    SW_ASSIGN(members, attempt.end_with(http_.read_manifest(replicas[index].address, manifest)));
    return {};
  };
  SW_TRY(with_retries(manifest.id, [&] { return try_servers(manifest.id, false, from); }));
  members.shrink_to_fit();
  ManifestCache::Members shared = std::make_shared<const std::vector<Chunk>>(std::move(members));
  manifests_.insert(manifest, shared);
  return shared;
}

Result<StoredNeedle> Transport::describe(const Chunk& chunk, Retry retry) {
  StoredNeedle stored;
  const auto on = [&](const Replicas& replicas, std::size_t index) -> Status {
    SW_ASSIGN(stored, http_.describe(replicas[index].address, chunk.id, HttpNeedles::kCheckStallLimit));
    return {};
  };
  const auto attempt = [&] { return try_servers(chunk.id, false, on); };
  SW_TRY(retry == Retry::kYes ? with_retries(chunk.id, attempt) : attempt());
  return stored;
}

Status Transport::wait_for_servers(FileId id, const std::function<Status()>& attempt) {
  const bool again = just_gave_up(id);
  Status status = retry_unavailable(clock_, again ? Duration::zero() : retry_time_, [&]() -> Status {
    volumes_.invalidate(id.volume);
    // Here the filer is waited for with no buffer in hand.
    if (const auto found = volumes_.replicas(id); !found) return unplaced(id, found.error());
    return attempt();
  });
  if (!again && status.failed_with(Errc::kUnavailable)) give_up(id);
  return status;
}

bool Transport::just_gave_up(FileId id) {
  const MutexLock lock(mutex_);
  std::erase_if(given_up_, [old = clock_.now() - kGivingUpHolds](const auto& entry) { return entry.second < old; });
  return given_up_.contains(id);
}

void Transport::give_up(FileId id) {
  const MutexLock lock(mutex_);
  if (given_up_.size() < kMaxGivenUp) given_up_[id] = clock_.now();
}

Status Transport::try_rdma(const Chunk& chunk, BufferPool& pool) {
  SW_ASSIGN(const Replicas replicas, volumes_.replicas(chunk.id));
  const auto read_first = [&](std::uint64_t bytes) -> Status {
    Buffer buffer = pool.take_within(bytes, std::chrono::seconds(1)).value_or(Buffer());
    SW_TRY(read_direct(replicas, {.chunk = chunk, .range = {0, bytes}}, buffer));
    return {};
  };
  const Status one_byte = read_first(1);
  return !one_byte && one_byte.error().message == kOnlyWholeNeedles ? read_first(chunk.range.length) : one_byte;
}

// An error's message is the reason for the fallback.
Result<std::string> Transport::read_direct(const Replicas& replicas, const ChunkRead& request, Buffer& destination) {
  if (const char* obstacle = rdma_ineligibility(request.chunk)) return Error{Errc::kUnsupported, obstacle};
  SW_TRY(direct_);
  if (telemetry::grace().holds()) return Error{Errc::kUnsupported, "grace period"};
  if (!destination.pooled()) return Error{Errc::kTooLarge, "larger than the buffer pool"};

  Error first;
  for (std::size_t index = 0; index < replicas.equals() && destination.pooled(); ++index) {
    auto sums = read_direct_from(replicas, index, request, destination);
    if (sums) {
      log::debug("rdma read OK: {} ({} B) via {}", request.chunk.id, request.range.length, replicas[index].address);
      return sums;
    }
    if (index == 0) first = sums.error();
    if (!sums.failed_with(Errc::kUnavailable)) break;
  }
  return first;
}

Result<std::string> Transport::read_direct_from(const Replicas& replicas, std::size_t index, const ChunkRead& request,
                                                Buffer& destination) {
  const auto upcoming = [&] { return upcoming_on(replicas, index, request); };
  std::string sums;
  SW_TRY((*direct_)->read({.server = replicas[index].address,
                           .wanted = {request.chunk.id, request.range, request.chunk.stamp},
                           .verify = request.whole(),
                           .upcoming = std::cref(upcoming),
                           .grpc_port = replicas[index].grpc_port,
                           .checksums = &http_,
                           .block_sums = &sums},
                          destination));
  return sums;
}

// The chunks that will be asked of the replica at `index`, if those before it go on having no RDMA.
std::vector<NeedleRange> Transport::upcoming_on(const Replicas& replicas, std::size_t index, const ChunkRead& request) {
  const auto passed_over = [&](const HostPort& server) {
    for (std::size_t before = 0; before < index; ++before) {
      if (replicas[before].address == server) return true;
    }
    return false;
  };
  const auto comes_here = [&](const FileId& id) {
    const auto theirs = volumes_.known_replicas(id);
    // For a volume that is not on this server, asking costs only a refusal.
    if (!theirs) return true;
    for (std::size_t at = 0; at < theirs->equals(); ++at) {
      if (const HostPort& server = (*theirs)[at].address; !passed_over(server))
        return server == replicas[index].address;
    }
    return false;
  };

  std::vector<NeedleRange> ranges;
  if (!request.upcoming) return ranges;
  for (const Chunk& chunk : request.upcoming()) {
    if (rdma_ineligibility(chunk) == nullptr && comes_here(chunk.id))
      ranges.push_back({chunk.id, {0, chunk.range.length}, chunk.stamp});
  }
  return ranges;
}

template <typename Attempt>
Status Transport::try_servers(FileId id, bool speculative, const Attempt& attempt) {
  Status first = one_round(id, attempt);
  if (ends_the_search(first) || speculative || first.failed_with(Errc::kUnavailable)) return first;
  volumes_.invalidate(id.volume);
  return one_round(id, attempt);
}

template <typename Attempt>
Status Transport::one_round(FileId id, const Attempt& attempt) {
  const auto replicas = volumes_.replicas(id);
  if (!replicas) return unplaced(id, replicas.error());
  Error failure{Errc::kNotFound};
  for (std::size_t index = 0; index < replicas->size(); ++index) {
    const HostPort& server = (*replicas)[index].address;
    Status status = attempt(*replicas, index);
    if (ends_the_search(status)) return status;
    const Error& error = status.error();
    if (error.code == Errc::kUnavailable) volumes_.suspect(server);
    if (error.code == Errc::kCorrupt) log::warning("needle {} on {}: {}", id, server, error.message);
    // A server that is away may yet have the needle, so that outranks the others' answers.
    if (failure.code != Errc::kUnavailable && error.code != Errc::kNotFound) failure.code = error.code;
    failure.message += fmt::format("; {}: {}", server, error.message);
  }
  // A server says the same of a needle that it lacks as of a volume that is unmounted.
  if (failure.code == Errc::kNotFound && !replicas->confirmed()) {
    return fail(Errc::kUnavailable, "needle {}{}; the filer names no server for its volume", id, failure.message);
  }
  return fail(failure.code, "needle {}{}", id, failure.message);
}

}  // namespace sw
