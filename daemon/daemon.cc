#include "daemon/daemon.h"

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "common/base/parse.h"
#include "common/base/service.h"
#include "daemon/data/disk_cache/disk_cache.h"
#include "daemon/frontend/fuse/fuse_mount.h"
#include "daemon/frontend/kmod/module_frontend.h"
#include "daemon/host/mount_table.h"
#include "daemon/presence.h"
#include "daemon/reload.h"
#include "daemon/startup.h"
#include "daemon/transport/watched_client.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBetweenAttempts = 250ms;

// Blocks the signals that end the daemon in this thread and in all that it starts, so that one wait sees them.
class Shutdown {
 public:
  Shutdown() {
    ::sigemptyset(&signals_);
    for (const int number : {SIGTERM, SIGINT}) ::sigaddset(&signals_, number);
    with_reload_ = signals_;
    ::sigaddset(&with_reload_, SIGHUP);
    ::pthread_sigmask(SIG_BLOCK, &with_reload_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
  }

  static void request() { ::kill(::getpid(), SIGTERM); }

  void wait(const std::function<void()>& on_reload) const {
    for (int number = 0; ::sigwait(&with_reload_, &number) == 0 && number == SIGHUP;) on_reload();
  }

  bool comes_within(std::chrono::nanoseconds time) const {
    const timespec limit{.tv_sec = time / 1s, .tv_nsec = (time % 1s).count()};
    return ::sigtimedwait(&signals_, nullptr, &limit) > 0;
  }

 private:
  sigset_t signals_{};
  sigset_t with_reload_{};
};

// Who the file system is served to.
struct Outlet {
  std::unique_ptr<Frontend> frontend;
  Metadata covered;                   // lends its owner and mode to a root that has none
  std::filesystem::path mount_point;  // empty for the module
};

Result<Outlet> open_module(const Settings& settings, UniqueFd handed) {
  Outlet outlet{.covered = {.kind = FileKind::kDirectory, .permissions = 0755, .uid = ::geteuid(), .gid = ::getegid()}};
  if (handed) {
    SW_ASSIGN(outlet.covered, fuse::folder_metadata(handed.get()));
  }
  SW_ASSIGN(outlet.frontend,
            kmod::make_module_frontend(
                {.device_fd = settings.device_fd, .state_dir = settings.state_dir, .io_uring = settings.io_uring}));
  return outlet;
}

Result<Outlet> open_fuse(const Settings& settings, UniqueFd handed) {
  if (settings.io_uring) log::info("--io-uring is for the module; FUSE uses its plain transport");
  SW_ASSIGN(auto point, handed ? fuse::MountPoint::adopt(settings.mount_point, std::move(handed))
                               : fuse::MountPoint::check(settings.mount_point));
  Outlet outlet{.covered = point.covered, .mount_point = point.path};
  const std::string source = settings.fsname.empty() ? describe_tree(settings) : settings.fsname;
  outlet.frontend = fuse::make_fuse_mount({std::move(point), source, settings.allow_other, settings.mount_flags});
  return outlet;
}

// kInterrupted if the daemon is told to end first.
Result<ReachedFiler> await_filer(const Settings& settings, HttpClient& http, const Clock& clock,
                                 const Shutdown& shutdown) {
  const Duration patience = settings.mount_timeout.value_or(settings.unit.empty() ? 0s : kUsualMountTimeout);
  const Instant give_up = clock.now() + patience;
  for (bool first = true;; first = false) {
    auto reached = reach_filer(settings, http, clock);
    if (!reached.failed_with(Errc::kUnavailable) || clock.now() >= give_up) return reached;
    if (first) log::info("waiting up to {} for the filer: {}", format_duration(patience), reached.error().message);
    service::status("waiting for the filer: " + reached.error().message);
    if (shutdown.comes_within(kBetweenAttempts))
      return Error{Errc::kInterrupted, "stopped while waiting for the filer"};
  }
}

// Null if it is off.
Result<std::unique_ptr<DiskCache>> open_disk_cache(const Settings& settings, const Outlet& outlet, Filer& filer,
                                                   ChunkSource& cluster, const Clock& clock) {
  if (!settings.caches_on_disk()) return std::unique_ptr<DiskCache>();
  // A filer draws this number when it first finds its store empty.
  SW_ASSIGN(std::string identity, filer.read_value("filer.store.id"));
  return DiskCache::open({.folder = settings.cache_dir,
                          .size = settings.cache_size.value_or(kUsualCacheSize),
                          .memory = settings.disk_cache_pool_bytes(),
                          .cluster = std::move(identity),
                          .mount_point = outlet.mount_point},
                         cluster, clock);
}

Status serve(const Configuration& configuration, const Outlet& outlet, const Shutdown& shutdown, Presence& presence,
             DirectStarter start_direct) {
  const Settings& settings = configuration.settings;
  const Clock& clock = system_clock();
  const auto http = make_http_client(clock);
  auto awaited = await_filer(settings, *http, clock, shutdown);
  if (awaited.failed_with(Errc::kInterrupted)) return {};
  SW_ASSIGN(const ReachedFiler reached, std::move(awaited));
  Filer& filer = *reached.client;
  VfsOptions opening = settings.vfs;
  opening.read_only |= settings.mount_flags.read_only();
  SW_ASSIGN(const Entry root, open_root(filer, opening, outlet.covered));
  SW_ASSIGN(const auto pool, BufferPool::create(read_pool_bytes(settings)));
  Transport::Direct direct = Error{};
  SW_TRY(start_direct(settings, filer, *http, *pool, clock, direct));

  const Duration retry_time = settings.vfs.retry_time;
  VolumeDirectory volumes(
      filer, {settings.volume_access, reached.address.http.value_or(HostPort()), settings.placement.data_center},
      clock);
  SW_ASSIGN(const auto scratch, BufferPool::create(settings.scratch_pool_bytes()));
  WatchedClient volume_http(*http, clock);
  HttpNeedles needles(volume_http, *scratch, settings.volume_access);
  Transport transport(volumes, needles, std::move(direct), retry_time, clock);
  ClusterSource cluster(transport);
  SW_ASSIGN(const auto disk_cache, open_disk_cache(settings, outlet, filer, cluster, clock));
  ChunkCache cache(disk_cache ? static_cast<ChunkSource&>(*disk_cache) : cluster, *pool, clock);

  Uploader uploader(filer, volumes, needles, {filer.settings().encrypts, settings.fsync_uploads}, retry_time, clock);
  SW_ASSIGN(const auto write_pool, BufferPool::create(settings.write_pool_bytes()));
  WriteBack write_back(uploader, *write_pool, settings.chunk_size);
  Vfs vfs(settings.vfs, filer, root, {transport, cache, write_back, clock}, *outlet.frontend);

  std::atomic<bool> gone = false;
  SW_TRY(outlet.frontend->start(vfs, [&gone] {
    gone = true;
    Shutdown::request();
  }));
  const std::string point = outlet.mount_point.string();
  const std::string what = fmt::format("filer {} (SeaweedFS {})", reached.address.grpc, filer.settings().version);
  const std::string status = point.empty() ? fmt::format("serving {} to the seaweedvfs module", what)
                                           : fmt::format("mounted {} on {}", what, point);
  presence.ready(status, host::mount_on(point).value_or(host::Mount()).device);
  log::info("{}", status);

  shutdown.wait([&] { reload(configuration, presence.reread()); });
  presence.stopping();
  if (gone) presence.forget_options();
  Status stopped = outlet.frontend->stop();
  if (!point.empty()) log::info("unmounted {}", point);
  SW_TRY(vfs.finish());
  return stopped;
}

// A unit that starts again finds its predecessor's mount. That stays until the filer answers, or programs would write
// to the folder beneath. False if this daemon is not needed.
Result<bool> clear_the_way(const Settings& settings, const Shutdown& shutdown, const Presence& presence) {
  const auto reached = await_filer(settings, *make_http_client(system_clock()), system_clock(), shutdown);
  const bool stopped = reached.failed_with(Errc::kInterrupted);
  if (!stopped) SW_TRY(reached);
  host::detach_dead_mount(settings.mount_point);
  // The next use of an automount starts a daemon of its own.
  const auto below = host::mount_on(settings.mount_point);
  return !stopped && !presence.dismissed() && (!below || below->type != "autofs");
}

Status stand_down() {
  constexpr std::string_view kReason = "nothing to mount: it has been unmounted, or is left to an automount";
  log::info("{}", kReason);
  service::ready(kReason);
  return {};
}

Status run(int argc, const char* const* argv, Presence& presence, DirectStarter start_direct) {
  SW_ASSIGN(const auto flags, known_options().read_command_line(argc, argv));
  if (!flags) return {};
  SW_ASSIGN(Configuration configuration, presence.configure(*flags));
  Settings& settings = configuration.settings;
  log::set_level(settings.log_level);
  for (const std::string& warning : configuration.warnings) log::warning("{}", warning);
  if (presence.dismissed()) return stand_down();
  SW_TRY(settings.check());
  settings.vfs.memory = settings.metadata_bytes();
  const bool by_fuse = !settings.mount_point.empty();
  if (!by_fuse) settings.vfs.retry_time = std::min(settings.vfs.retry_time, kLongestModuleRetry);
  // Left to itself, malloc keeps freed buffers of many megabytes for each thread.
  ::mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  // With several heaps, the room that forgotten nodes leave in one is of no use to the threads of another, and the
  // budget is overrun by half. Reads take their small blocks from each thread's own cache, without this heap's lock.
  ::mallopt(M_ARENA_MAX, 1);

  const Shutdown shutdown;
  const service::Watchdog watchdog;
  UniqueFd handed = presence.take_mount_point();
  if (by_fuse && !handed && !settings.unit.empty()) {
    SW_TRY(presence.starting(configuration));
    SW_ASSIGN(const bool needed, clear_the_way(settings, shutdown, presence));
    if (!needed) return stand_down();
  }
  SW_ASSIGN(const Outlet outlet, (by_fuse ? open_fuse : open_module)(settings, std::move(handed)));
  SW_TRY(presence.starting(configuration));
  return serve(configuration, outlet, shutdown, presence, start_direct);
}

}  // namespace

int run_daemon(int argc, const char* const* argv, DirectStarter start_direct) {
  Presence presence;
  const Status status = run(argc, argv, presence, start_direct);
  const int exit_status = status ? 0 : log::report_fatal("sw-rdma-kd", status.error());
  presence.ended(status);
  return exit_status;
}

}  // namespace sw
