#include "client/client.h"

#include "client/chunks/disk_cache/disk_cache.h"
#include "client/chunks/grpc_sync_client.h"
#include "client/chunks/watched_client.h"
#include "common/base/interrupt.h"

namespace sw {

// Each part uses only those above it, and stops before they do.
struct Client::Parts {
  Parts(Env& shared, ClientOptions chosen, std::unique_ptr<Filer> reached)
      : env(shared), options(std::move(chosen)), filer(std::move(reached)) {}

  Status start_reading(DirectStarter start_direct) {
    SW_ASSIGN(read_pool, BufferPool::create(read_pool_bytes(env, options)));
    Fetcher::Direct direct = Error{};
    SW_TRY(start_direct(env, options, *filer, *http, *read_pool, direct));
    direct_reader = direct ? direct->get() : nullptr;
    SW_ASSIGN(scratch_pool, BufferPool::create(options.memory.scratch_pool));
    needles.emplace(volume_http, *scratch_pool, options.volume_access, *filer, env.keyring);
    fetcher.emplace(volumes, *needles, std::move(direct), options.retry_time, env,
                    RangeChecking{options.check_ranges, options.memory.block_sums}, options.memory.manifests);
    cluster.emplace(*fetcher);
    if (options.disk_cache.size > 0) SW_TRY(open_disk_cache());
    cache.emplace(disk_cache ? static_cast<ChunkSource&>(*disk_cache) : *cluster, *read_pool, env,
                  options.memory.chunk_list);
    return {};
  }

  Status open_disk_cache() {
    // A filer draws this number when it first finds its store empty.
    SW_ASSIGN(std::string identity, filer->read_value("filer.store.id"));
    SW_ASSIGN(disk_cache, DiskCache::open({.directory = options.disk_cache.directory,
                                           .size = options.disk_cache.size,
                                           .memory = options.memory.disk_cache_pool,
                                           .cluster = std::move(identity),
                                           .mount_point = options.disk_cache.mount_point},
                                          *cluster, env));
    return {};
  }

  Status start_writing() {
    // The filer's proxy can have a server sync only as it passes an upload on.
    const bool proxied = options.volume_access == VolumeAccess::kFilerProxy;
    syncer.emplace(*sync_client, volumes, *needles, options.retry_time, env.clock);
    uploader.emplace(*filer, volumes, *needles,
                     WriteStyle{filer->settings().encrypts, options.fsync_uploads || proxied}, options.retry_time, env,
                     proxied ? nullptr : &*syncer);
    SW_ASSIGN(write_pool, BufferPool::create(options.memory.write_pool));
    write_back.emplace(*uploader, *write_pool, options.chunk_size);
    return {};
  }

  Env& env;
  const ClientOptions options;
  const std::unique_ptr<Filer> filer;
  const std::unique_ptr<HttpClient> http = make_http_client(env.clock, &env.keyring);
  WatchedClient volume_http{*http, env.clock};
  VolumeDirectory volumes{*filer, {options.volume_access, options.placement.data_center}, env.clock};

  std::unique_ptr<BufferPool> read_pool;
  std::unique_ptr<BufferPool> scratch_pool;
  std::optional<HttpNeedles> needles;
  std::optional<Fetcher> fetcher;
  DirectReader* direct_reader = nullptr;  // the fetcher's
  std::optional<ClusterSource> cluster;
  std::unique_ptr<DiskCache> disk_cache;
  std::optional<ChunkCache> cache;

  const std::unique_ptr<SyncClient> sync_client = make_grpc_sync_client(env.keyring);
  std::optional<VolumeSyncer> syncer;
  std::optional<Uploader> uploader;
  std::unique_ptr<BufferPool> write_pool;
  std::optional<WriteBack> write_back;
};

Result<std::unique_ptr<Client>> Client::connect(Env& env, const ClientOptions& options) {
  SW_ASSIGN(ReachedFiler reached, reach_filer(env, options));
  return create(env, options, std::move(reached.client));
}

Result<std::unique_ptr<Client>> Client::create(Env& env, const ClientOptions& options, std::unique_ptr<Filer> filer,
                                               DirectStarter start_direct) {
  auto parts = std::make_unique<Parts>(env, options, std::move(filer));
  SW_TRY(parts->start_reading(start_direct));
  SW_TRY(parts->start_writing());
  return std::unique_ptr<Client>(new Client(std::move(parts)));
}

Client::Client(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Client::~Client() = default;

Result<std::unique_ptr<FileReader>> Client::open(const FilerPath& path, const std::stop_token& cancel) {
  const InterruptScope scope(cancel);
  SW_ASSIGN(Entry entry, filer().lookup(path));
  if (entry.metadata.kind == FileKind::kDirectory) return fail(Errc::kIsDirectory, "{} is a directory", path);
  if (entry.metadata.kind != FileKind::kRegular) return fail(Errc::kInvalid, "{} is not a regular file", path);
  return std::make_unique<FileReader>(std::move(entry.content), fetcher(), cache());
}

Result<std::size_t> Client::read(FileReader& file, std::uint64_t offset, MutableBytes out,
                                 const std::stop_token& cancel) {
  // A reply holds its buffers, which must leave room for those that it has yet to fetch.
  constexpr std::size_t kMaxStep = kMiB;
  const InterruptScope scope(cancel);
  const std::uint64_t size = file.content().size;
  out = out.first(std::min<std::uint64_t>(out.size(), size - std::min(offset, size)));
  for (std::size_t done = 0; done < out.size(); done += kMaxStep) {
    const MutableBytes part = out.subspan(done, std::min(kMaxStep, out.size() - done));
    ReadReply reply;
    SW_TRY(file.read({offset + done, part.size()}, reply));
    reply.copy_to(part);
  }
  return out.size();
}

Env& Client::env() const {
  return parts_->env;
}

const ClientOptions& Client::options() const {
  return parts_->options;
}

Filer& Client::filer() const {
  return *parts_->filer;
}

HttpClient& Client::http() const {
  return *parts_->http;
}

VolumeDirectory& Client::volumes() const {
  return parts_->volumes;
}

Fetcher& Client::fetcher() const {
  return *parts_->fetcher;
}

ChunkCache& Client::cache() const {
  return *parts_->cache;
}

WriteBack& Client::write_back() const {
  return *parts_->write_back;
}

DirectReader* Client::direct_reader() const {
  return parts_->direct_reader;
}

DiskCache* Client::disk_cache() const {
  return parts_->disk_cache.get();
}

BufferPool& Client::read_pool() const {
  return *parts_->read_pool;
}

BufferPool& Client::write_pool() const {
  return *parts_->write_pool;
}

BufferPool& Client::scratch_pool() const {
  return *parts_->scratch_pool;
}

}  // namespace sw
