// The filer and the volume servers, as HTTP reads need them.
#include <deque>

#include "client/chunks/fetcher.h"
#include "client/connect.h"
#include "client/topology.h"
#include "common/base/parse.h"
#include "common/seaweed/test_needle.h"
#include "common/security/security.h"
#include "daemon/doctor/checks.h"

namespace sw::doctor {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeout = 3s;

// SeaweedFS's tokens last ten seconds unless told otherwise.
constexpr Duration kMaxSkew = 5s;

constexpr std::uint64_t kShardsPerVolume = 14;

constexpr std::size_t kMaxListings = 64;
constexpr std::uint64_t kMaxSampleSize = 8 * kMiB;

void examine_clock(Examination& exam, Filer& filer) {
  const WallTime before = system_clock().wall_time();
  const auto theirs = filer.time();
  const WallTime after = system_clock().wall_time();
  if (!theirs) return exam.findings.note("clock", "the filer does not tell its time: " + theirs.error().message);
  const Duration skew = std::max({before - *theirs, *theirs - after, Duration()});
  if (skew <= kMaxSkew)
    return exam.findings.ok("clock", fmt::format("within {} of the filer's", format_duration(kMaxSkew)));
  exam.findings.failure("clock",
                        fmt::format("{} {} the filer's, and must be within {}", format_duration(skew),
                                    before > *theirs ? "ahead of" : "behind", format_duration(kMaxSkew)),
                        "on every machine: timedatectl set-ntp true");
}

// A server looks at the token before it finds that it has no such needle.
Status try_volume_server(HttpNeedles& needles, const HostPort& server) {
  if (const auto found = resolve(server); !found) {
    return fail(Errc::kUnavailable, "{}; add it to /etc/hosts, or use --volume-access=public-url or filer-proxy",
                found.error().message);
  }
  const auto answer = needles.describe(server, kTestNeedle, kTimeout);
  if (answer.failed_with(Errc::kDenied)) return answer.error();
  if (!answer.failed_with(Errc::kUnavailable) && !answer.failed_with(Errc::kTimedOut)) return {};
  return fail(
      Errc::kUnavailable,
      "{}; start it and open its port (try: curl http://{}/healthz), or use --volume-access=public-url or filer-proxy",
      answer.error().message, server);
}

// The first that could go by RDMA, near the top of the tree. SeaweedFS keeps its own log under /topics.
std::optional<std::pair<FilerPath, Chunk>> find_chunk(Filer& filer, const FilerPath& root) {
  std::deque directories{root};
  for (std::size_t listed = 0; listed < std::min(directories.size(), kMaxListings); ++listed) {
    const auto page = filer.list(directories[listed], {.limit = 64});
    if (!page) return std::nullopt;
    for (const Entry& entry : page->entries) {
      if (!check_name(entry.name)) continue;
      const FilerPath path = directories[listed].child(entry.name);
      if (entry.metadata.kind == FileKind::kDirectory && path.str() != "/topics") directories.push_back(path);
      for (const Chunk& chunk : entry.content.chunks) {
        if (rdma_ineligibility(chunk) == nullptr && !chunk.range.empty() && chunk.range.length <= kMaxSampleSize)
          return std::pair(path, chunk);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::unique_ptr<Filer> examine_filer(Examination& exam) {
  std::unique_ptr<Filer> first;
  for (const FilerAddress& address : exam.settings.filers) {
    ClientOptions alone = exam.options;
    alone.filers = {address};
    alone.retry_time = {};
    auto reached = reach_filer(exam.env, alone);
    if (!reached) {
      exam.findings.failure("filer", reached.error());
      continue;
    }
    exam.findings.ok("filer",
                     fmt::format("{} answers (SeaweedFS {})", address.grpc, reached->client->settings().version));
    if (!first) first = std::move(reached->client);
  }
  if (first) examine_clock(exam, *first);
  return first;
}

std::vector<HostPort> examine_volume_servers(Examination& exam, const Filer& filer) {
  if (exam.settings.volume_access == VolumeAccess::kFilerProxy) return {};
  const std::set<HostPort> listed = list_volume_servers(exam.options, filer, exam.http);
  if (listed.empty()) {
    exam.findings.warning("servers", "no master names a volume server",
                          "open the master's HTTP port to this machine, or name the servers with --rdma.exporter");
  } else if (listed.size() > kMaxServers) {
    exam.findings.note("servers", fmt::format("only the first {} of {} are checked", kMaxServers, listed.size()));
  }
  const auto scratch = BufferPool::create(BufferPool::kGranule);
  if (!scratch) return exam.findings.failure("memory", scratch.error()), std::vector<HostPort>();
  HttpNeedles needles(exam.http, **scratch, exam.settings.volume_access, filer, exam.env.keyring);
  const bool signs = exam.env.keyring.current()->read_key.has_value();
  std::vector<HostPort> answering;
  for (std::size_t count = 0; const HostPort& server : listed) {
    if (++count > kMaxServers || !exam.has_time_for(server)) break;
    if (const Status tried = try_volume_server(needles, server); tried) {
      exam.findings.ok("volume server",
                       fmt::format("{} answers, and {}", server, signs ? "takes our token" : "asks for no token"));
      answering.push_back(server);
    } else {
      exam.findings.failure(tried.failed_with(Errc::kDenied) ? "token" : "volume server",
                            fail(Errc::kIo, "{}: {}", server, tried.error().message));
    }
  }
  return answering;
}

void examine_erasure_coding(Examination& exam, const Filer& filer) {
  const std::uint64_t shards = count_erasure_shards(filer, exam.http);
  if (shards == 0) return;
  exam.findings.warning(
      "volumes",
      fmt::format("{} erasure-coded, at {} shards each, and such volumes are read by HTTP",
                  (shards + kShardsPerVolume - 1) / kShardsPerVolume, kShardsPerVolume),
      "for a collection that needs RDMA, run `ec.decode -collection=NAME` in weed shell, and leave it out of ec.encode "
      "in master.toml and of the admin server's erasure coding task");
}

std::optional<Sample> examine_http_read(Examination& exam, Filer& filer) {
  const auto found = find_chunk(filer, exam.settings.vfs.root);
  if (!found) {
    exam.findings.note(
        "read", fmt::format("no file to try was found near {}; write one, and run this again", exam.settings.vfs.root));
    return std::nullopt;
  }
  const auto& [file, chunk] = *found;
  auto sample = [&]() -> Result<Sample> {
    SW_ASSIGN(const auto locations, filer.locate(found->second.id.volume));
    SW_ASSIGN(const auto scratch, BufferPool::create(kMaxSampleSize));
    const VolumeDirectory volumes(filer, {exam.settings.volume_access}, system_clock());
    Sample read{found->first, found->second, locations.front(), volumes.address_of(locations.front()),
                Buffer::on_heap(found->second.range.length)};
    SW_TRY(HttpNeedles(exam.http, *scratch, exam.settings.volume_access, filer, exam.env.keyring)
               .read_whole(read.server, read.chunk, read.bytes.bytes()));
    return read;
  }();
  if (!sample) {
    exam.findings.failure("read", fail(Errc::kIo, "{} can't be read by HTTP: {}; see the volume server's log", file,
                                       sample.error().message));
    return std::nullopt;
  }
  exam.findings.ok("read",
                   fmt::format("{} of {} came by HTTP from {}", format_size(chunk.range.length), file, sample->server));
  return *std::move(sample);
}

}  // namespace sw::doctor
