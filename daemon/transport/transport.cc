#include "daemon/transport/transport.h"

#include <algorithm>

#include "common/base/log.h"
#include "common/base/retry.h"

namespace sw {
namespace {

// Why the chunk itself rules RDMA out, or null.
const char* ineligibility(const Chunk& chunk) {
  if (chunk.manifest) return "manifest";
  if (!chunk.cipher_key.empty()) return "encrypted";
  if (chunk.compressed) return "gzip";
  return nullptr;
}

// This line and the one for success are documented; people's scripts match them.
void log_fallback(FileId id, std::string_view reason) {
  log::debug("rdma read {} failed ({}); HTTP fallback", id, reason);
}

}  // namespace

Transport::Transport(VolumeDirectory& volumes, HttpNeedles& http, Direct direct, Duration retry_time,
                     const Clock& clock)
    : volumes_(volumes), http_(http), direct_(std::move(direct)), retry_time_(retry_time), clock_(clock) {}

Status Transport::read(const ChunkRead& request, Buffer& destination) {
  const Chunk& chunk = request.chunk;
  bool direct_tried = false;
  return try_servers(chunk.id, request.speculative, [&](const HostPort& server) -> Status {
    if (!std::exchange(direct_tried, true)) {
      const Status direct = read_direct(server, request, destination);
      if (direct) {
        log::debug("rdma read OK: {} ({} B) via {}", chunk.id, request.range.length, server);
        return {};
      }
      log_fallback(chunk.id, direct.error().message);
      if (destination.size() != request.range.length) destination = Buffer::on_heap(request.range.length);
    }
    return request.whole() ? http_.read_whole(server, chunk, destination.bytes())
                           : http_.read_range(server, chunk.id, request.range.offset, destination.bytes());
  });
}

Result<std::vector<Chunk>> Transport::read_manifest(const Chunk& manifest) {
  log_fallback(manifest.id, ineligibility(manifest));
  std::vector<Chunk> members;
  SW_TRY(try_servers(manifest.id, false, [&](const HostPort& server) -> Status {
    SW_ASSIGN(members, http_.read_manifest(server, manifest));
    return {};
  }));
  return members;
}

Status Transport::read_direct(const HostPort& server, const ChunkRead& request, Buffer& destination) {
  if (const char* reason = ineligibility(request.chunk)) return Error{Errc::kUnsupported, reason};
  SW_TRY(direct_);
  if (!destination.pooled()) return Error{Errc::kUnsupported, "larger than the buffer pool"};
  return (*direct_)->read({.server = server,
                           .wanted = {request.chunk.id, request.range},
                           .verify = request.whole(),
                           .upcoming = [&] { return upcoming_on(server, request); },
                           .grpc_port = volumes_.grpc_port(server),
                           .witness = &http_},
                          destination);
}

std::vector<NeedleRange> Transport::upcoming_on(const HostPort& server, const ChunkRead& request) {
  std::vector<NeedleRange> ranges;
  if (!request.upcoming) return ranges;
  for (const Chunk& chunk : request.upcoming()) {
    if (ineligibility(chunk) != nullptr) continue;
    // For a volume that is not on this server, asking costs only a refusal.
    if (volumes_.likely_server(chunk.id.volume).value_or(server) == server)
      ranges.push_back({chunk.id, {0, chunk.range.length}});
  }
  return ranges;
}

Status Transport::try_servers(FileId id, bool speculative, const Attempt& attempt) {
  Status first = one_round(id, attempt);
  if (first || speculative || first.failed_with(Errc::kInterrupted)) return first;
  return retry_unavailable(clock_, retry_time_, [&] {
    volumes_.doubt(id.volume);
    return one_round(id, attempt);
  });
}

Status Transport::one_round(FileId id, const Attempt& attempt) {
  const auto servers = volumes_.servers(id.volume);
  if (!servers) return fail(servers.error().code, "needle {}; {}", id, servers.error().message);
  Error failure{Errc::kNotFound, fmt::format("needle {}", id)};
  for (const HostPort& server : *servers) {
    Status status = attempt(server);
    if (status || status.failed_with(Errc::kInterrupted)) return status;
    const Error& error = status.error();
    if (error.code == Errc::kUnavailable) volumes_.suspect(server);
    if (error.code == Errc::kCorrupt) log::warning("needle {} on {}: {}", id, server, error.message);
    // A server that is away may yet have the needle, so that outranks the others' answers.
    if (failure.code != Errc::kUnavailable && error.code != Errc::kNotFound) failure.code = error.code;
    failure.message += fmt::format("; {}: {}", server, error.message);
  }
  return failure;
}

}  // namespace sw
