#include "client/rdma_start.h"

#include <algorithm>
#include <random>

#include "client/chunks/rdma/rdma_reader.h"
#include "client/topology.h"
#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/random.h"
#include "common/base/retry.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRequireTimeout = 5s;

// A smaller pool could not hold a chunk of 8 MiB whole, whose CRC would then go unchecked.
constexpr std::uint64_t kMinShrunkPool = 24 * kMiB;

Status connect_to_any_exporter(const ClientOptions& options, Filer& filer, HttpClient& http, DirectReader& reader,
                               const Clock& clock) {
  const Instant give_up = clock.now() + kRequireTimeout;
  const std::set<HostPort> servers = list_volume_servers(options, filer, http);

  Error failure{Errc::kUnavailable, "no master named a volume server; name one with --rdma.exporter"};
  // In random order, so that a few dead servers can't use up the time at every start.
  std::vector<HostPort> order(servers.begin(), servers.end());
  std::ranges::shuffle(order, std::mt19937_64(random_u64()));
  for (const HostPort& server : order) {
    Status connected = reader.connect(server);
    if (connected) return connected;
    failure.message = fmt::format("volume server {}: {}", server, connected.error().message);
    if (clock.now() > give_up) break;
  }
  return failure;
}

Error required(const Error& cause) {
  return fail(Errc::kUnavailable, "--rdma=require, but {}; or use --rdma=auto to read over HTTP", cause.message);
}

}  // namespace

std::uint64_t read_pool_bytes(const Env& env, const ClientOptions& options) {
  const std::uint64_t wanted = options.memory.read_pool;
  if (options.rdma_veto(*env.keyring.current()) != nullptr) return wanted;
  const std::uint64_t shrunk = std::max(pinnable_bytes(options.rdma).value_or(wanted), kMinShrunkPool);
  if (shrunk >= wanted) return wanted;
  log::warning(
      "memlock shrinks the read pool from {} to {}; raise it with `ulimit -l unlimited` or LimitMEMLOCK=infinity",
      format_size(wanted), format_size(shrunk));
  return shrunk;
}

Status start_rdma(Env& env, const ClientOptions& options, Filer& filer, HttpClient& http, BufferPool& pool,
                  Fetcher::Direct& direct) {
  if (const char* const veto = options.rdma_veto(*env.keyring.current())) {
    if (options.rdma_mode == RdmaMode::kRequire) return fail(Errc::kInvalid, "--rdma=require, but {}", veto);
    log::info("RDMA is not in use: {}; reading over HTTP", veto);
    env.stats.note_rdma_obstacle(fmt::format("RDMA disabled{} {}", *veto == '-' ? " by" : ":", veto));
    direct = Error{Errc::kUnsupported, "RDMA disabled"};
    return {};
  }
  direct = make_rdma_reader(options.rdma, pool, env);
  if (options.rdma_mode == RdmaMode::kRequire) {
    if (!direct) return required(direct.error());
    const Status connected = retry_unavailable(
        env.clock, kRequireTimeout, [&] { return connect_to_any_exporter(options, filer, http, **direct, env.clock); });
    if (!connected) return required(connected.error());
  } else if (!direct) {
    log::info("RDMA is not in use, reading over HTTP: {}", direct.error().message);
    env.stats.note_rdma_obstacle(direct.error().message);
    direct = await_rdma_device(options.rdma, pool, env);
  }
  return {};
}

}  // namespace sw
