#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "daemon/frontend/fuse/fuse_mount.h"
#include "daemon/settings.h"
#include "daemon/startup.h"

namespace sw {
namespace {

// Blocks the signals that end the daemon in this thread and in all that it starts, so that one wait sees them.
class Shutdown {
 public:
  Shutdown() {
    ::sigemptyset(&signals_);
    for (const int number : {SIGTERM, SIGINT}) ::sigaddset(&signals_, number);
    ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGHUP, SIG_IGN);
  }

  static void request() { ::kill(::getpid(), SIGTERM); }

  void wait() const {
    int number = 0;
    ::sigwait(&signals_, &number);
  }

 private:
  sigset_t signals_{};
};

Status serve(const Settings& settings) {
  const Shutdown shutdown;
  const Clock& clock = system_clock();
  SW_ASSIGN(const auto point, fuse::MountPoint::check(settings.mount_point));

  const auto http = make_http_client(clock);
  SW_ASSIGN(const auto filer, reach_filer(settings, *http, clock));
  SW_ASSIGN(const Entry root, open_root(*filer, settings.vfs, point.covered));
  SW_ASSIGN(const auto pool, BufferPool::create(settings.read_pool_bytes()));
  Transport::Direct direct = Error{};
  SW_TRY(start_rdma(settings, *filer, *http, *pool, clock, direct));

  const Duration retry_time = settings.vfs.retry_time;
  VolumeDirectory volumes(
      *filer, {settings.volume_access, settings.filer->http.value_or(HostPort()), settings.placement.data_center},
      clock);
  SW_ASSIGN(const auto scratch, BufferPool::create(settings.scratch_pool_bytes()));
  HttpNeedles needles(*http, *scratch, settings.volume_access);
  Transport transport(volumes, needles, std::move(direct), retry_time, clock);
  ChunkCache cache(transport, *pool, clock);

  Uploader uploader(*filer, volumes, needles, {filer->settings().encrypts, settings.fsync_uploads}, retry_time, clock);
  SW_ASSIGN(const auto write_pool, BufferPool::create(settings.write_pool_bytes()));
  WriteBack write_back(uploader, *write_pool, settings.chunk_size);

  const auto mount = fuse::make_fuse_mount({point, settings.filer->grpc.str(), settings.allow_other});
  Vfs vfs(settings.vfs, *filer, root, {transport, cache, write_back, clock}, *mount);

  SW_TRY(mount->start(vfs, Shutdown::request));
  log::info("mounted filer {} (SeaweedFS {}) on {}", settings.filer->grpc, filer->settings().version,
            point.path.string());
  shutdown.wait();
  mount->stop();
  log::info("unmounted {}", point.path.string());
  return vfs.finish();
}

Status run(int argc, const char* const* argv) {
  Settings settings;
  SW_ASSIGN(const auto request, define_options(settings).parse_command_line(argc, argv));
  if (request == OptionTable::Request::kExit) return {};
  SW_TRY(settings.check());
  log::set_level(settings.log_level);
  // Left to itself, malloc keeps freed buffers of many megabytes for each thread.
  ::mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  ::mallopt(M_ARENA_MAX, 4);
  return serve(settings);
}

}  // namespace
}  // namespace sw

int main(int argc, char** argv) {
  const sw::Status status = sw::run(argc, argv);
  return status ? 0 : sw::log::report_fatal("sw-rdma-kd", status.error());
}
