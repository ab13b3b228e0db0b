#include "daemon/transport/transport.h"

#include <algorithm>

#include "common/base/log.h"
#include "common/base/retry.h"
#include "daemon/meters/servers.h"

namespace sw {
namespace {

// The kernel asks again for a page that it failed to read ahead, which must not double the caller's wait.
constexpr Duration kGivingUpHolds = std::chrono::seconds(1);
constexpr std::size_t kMostGivenUp = 4096;

// This line and the one for success are documented; people's scripts match them.
void note_fallback(FileId id, std::uint64_t bytes, std::string_view reason) {
  meters::count_fallback(reason, bytes);
  log::debug("rdma read {} failed ({}); HTTP fallback", id, reason);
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
                     const Clock& clock)
    : volumes_(volumes), http_(http), direct_(std::move(direct)), retry_time_(retry_time), clock_(clock) {}

Status Transport::read(const ChunkRead& request, Buffer& destination) {
  const Chunk& chunk = request.chunk;
  bool direct_tried = false;
  return try_servers(chunk.id, request.speculative, [&](const Replicas& replicas, std::size_t place) -> Status {
    if (!std::exchange(direct_tried, true)) {
      const Status direct = read_direct(replicas, request, destination);
      if (direct) return {};
      note_fallback(chunk.id, request.range.length, direct.error().message);
      if (destination.size() != request.range.length) destination = Buffer::on_heap(request.range.length);
    }
    const HostPort& server = replicas[place].address;
    const meters::Attempt attempt(server, meters::Way::kHttpRead, chunk.id, request.range.length);
    return attempt.end_with(request.whole()
                                ? http_.read_whole(server, chunk, destination.bytes())
                                : http_.read_range(server, chunk.id, request.range.offset, destination.bytes()));
  });
}

Result<std::vector<Chunk>> Transport::read_manifest(const Chunk& manifest) {
  note_fallback(manifest.id, 0, rdma_ineligibility(manifest));
  std::vector<Chunk> members;
  const auto from = [&](const Replicas& replicas, std::size_t place) -> Status {
    const meters::Attempt attempt(replicas[place].address, meters::Way::kHttpRead, manifest.id, 0);
    SW_ASSIGN(members, attempt.end_with(http_.read_manifest(replicas[place].address, manifest)));
    return {};
  };
  SW_TRY(persist(manifest.id, [&] { return try_servers(manifest.id, false, from); }));
  return members;
}

Status Transport::wait_for_servers(FileId id, const std::function<Status()>& attempt) {
  const bool again = just_gave_up(id);
  Status status = retry_unavailable(clock_, again ? Duration::zero() : retry_time_, [&]() -> Status {
    volumes_.doubt(id.volume);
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
  if (given_up_.size() < kMostGivenUp) given_up_[id] = clock_.now();
}

Status Transport::try_rdma(const Chunk& chunk, BufferPool& pool) {
  SW_ASSIGN(const Replicas replicas, volumes_.replicas(chunk.id));
  const auto read_first = [&](std::uint64_t bytes) {
    Buffer buffer = pool.take_within(bytes, std::chrono::seconds(1)).value_or(Buffer());
    return read_direct(replicas, {.chunk = chunk, .range = {0, bytes}}, buffer);
  };
  const Status one_byte = read_first(1);
  return !one_byte && one_byte.error().message == kOnlyWholeNeedles ? read_first(chunk.range.length) : one_byte;
}

// An error's message is the reason for the fallback.
Status Transport::read_direct(const Replicas& replicas, const ChunkRead& request, Buffer& destination) {
  if (const char* obstacle = rdma_ineligibility(request.chunk)) return Error{Errc::kUnsupported, obstacle};
  SW_TRY(direct_);
  if (meters::grace().holds()) return Error{Errc::kUnsupported, "grace period"};
  if (!destination.pooled()) return Error{Errc::kTooLarge, "larger than the buffer pool"};

  Status first;
  for (std::size_t place = 0; place < replicas.equals() && destination.pooled(); ++place) {
    Status status = read_direct_from(replicas, place, request, destination);
    if (status) {
      log::debug("rdma read OK: {} ({} B) via {}", request.chunk.id, request.range.length, replicas[place].address);
      return status;
    }
    const bool others_may = status.failed_with(Errc::kUnavailable);
    if (place == 0) first = std::move(status);
    if (!others_may) break;
  }
  return first;
}

Status Transport::read_direct_from(const Replicas& replicas, std::size_t place, const ChunkRead& request,
                                   Buffer& destination) {
  const auto upcoming = [&] { return upcoming_on(replicas, place, request); };
  return (*direct_)->read({.server = replicas[place].address,
                           .wanted = {request.chunk.id, request.range, request.chunk.stamp},
                           .verify = request.whole(),
                           .upcoming = std::cref(upcoming),
                           .grpc_port = replicas[place].grpc_port,
                           .witness = &http_},
                          destination);
}

// The chunks that will be asked of the replica at `place`, if those before it go on having no RDMA.
std::vector<NeedleRange> Transport::upcoming_on(const Replicas& replicas, std::size_t place, const ChunkRead& request) {
  const auto passed_over = [&](const HostPort& server) {
    for (std::size_t before = 0; before < place; ++before) {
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
        return server == replicas[place].address;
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
  if (first || speculative || first.failed_with(Errc::kInterrupted) || first.failed_with(Errc::kUnavailable))
    return first;
  volumes_.doubt(id.volume);
  return one_round(id, attempt);
}

template <typename Attempt>
Status Transport::one_round(FileId id, const Attempt& attempt) {
  const auto replicas = volumes_.replicas(id);
  if (!replicas) return unplaced(id, replicas.error());
  Error failure{Errc::kNotFound};
  for (std::size_t place = 0; place < replicas->size(); ++place) {
    const HostPort& server = (*replicas)[place].address;
    Status status = attempt(*replicas, place);
    if (status || status.failed_with(Errc::kInterrupted)) return status;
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
