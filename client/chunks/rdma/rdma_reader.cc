#include "client/chunks/rdma/rdma_reader.h"

#include <unistd.h>

#include <condition_variable>
#include <map>
#include <thread>
#include <vector>

#include "client/chunks/rdma/late_reader.h"
#include "client/chunks/rdma/server_path.h"
#include "common/base/log.h"
#include "common/base/memory_limits.h"
#include "common/base/mutex.h"
#include "common/base/parse.h"
#include "common/base/read_mostly.h"
#include "common/base/start_thread.h"
#include "common/base/thread_pool.h"
#include "common/rdma/device.h"

namespace sw {
namespace {

constexpr std::size_t kMaxBackgroundThreads = 32;

// A server that has not been read for this long loses its connections.
constexpr Duration kForgetAfter = std::chrono::minutes(10);

constexpr Duration kBetweenDeviceChecks = std::chrono::seconds(2);
constexpr std::uint64_t kMinReadBuffer = kMiB;

class RdmaReader final : public DirectReader {
 public:
  RdmaReader(RdmaReaderOptions options, std::unique_ptr<rdma::Connector> connector, Bytes read_buffer, Env& env)
      : options_(std::move(options)),
        connector_(std::move(connector)),
        read_buffer_(read_buffer),
        env_(env),
        background_("rdma-probe", kMaxBackgroundThreads),
        maintainer_(start_thread<std::jthread>([this](const std::stop_token& stop) { maintain_until(stop); })) {}

  Status read(const DirectRead& request, Buffer& destination) override {
    if (!destination.pooled() || destination.size() != request.wanted.range.length || request.wanted.range.empty()) {
      return Error{Errc::kInvalid, "no registered buffer"};
    }
    if (destination.data() + destination.size() > read_buffer_.data() + read_buffer_.size()) {
      return Error{Errc::kNoSpace, "beyond memlock"};
    }
    const auto paths = paths_.get();
    const auto known = paths->find(request.server);
    if (known == paths->end()) return path_to(request.server)->read(request, destination);
    return known->second->read(request, destination);
  }

  Status connect(const HostPort& server) override { return path_to(server)->connect(); }

  std::size_t servers_with_leases() const override {
    const auto paths = paths_.get();
    return std::ranges::count_if(*paths, [](const auto& entry) { return entry.second->holds_leases(); });
  }

 private:
  using Paths = std::map<HostPort, std::shared_ptr<ServerPath>>;

  std::shared_ptr<ServerPath> path_to(const HostPort& server) {
    const MutexLock lock(mutex_);
    Paths paths = *paths_.get();
    auto [entry, is_new] = paths.try_emplace(server);
    if (!is_new) return entry->second;
    const PathContext context{.connector = *connector_,
                              .background = background_,
                              .env = env_,
                              .connect_timeout = options_.connect_timeout,
                              .read_timeout = options_.read_timeout,
                              .bind_vendor = std::bind_front(bind_vendor_client, std::cref(env_.keyring)),
                              .queue_pairs = options_.queue_pairs,
                              .wake = [this] { wake(); }};
    auto path = entry->second =
        std::make_shared<ServerPath>(server, make_control_client(env_.keyring, options_.exporter_of(server)), context);
    paths_.set(std::move(paths));
    return path;
  }

  void wake() {
    const MutexLock lock(mutex_);
    woken_ = true;
    alarm_.notify_one();
  }

  void maintain_until(const std::stop_token& stop) {
    name_this_thread("rdma-maintain");
    while (!stop.stop_requested()) {
      const Duration pause = std::min(check_devices(), maintain_all().value_or(kBetweenDeviceChecks));
      MutexLock lock(mutex_);
      alarm_.wait_for(lock, stop, pause, [&]() SW_REQUIRES(mutex_) { return std::exchange(woken_, false); });
    }
  }

  // The removal of a device waits for its queue pairs, even those of idle paths. Returns when to call it again.
  Duration check_devices() {
    const Instant now = std::chrono::steady_clock::now();
    if (now >= next_device_check_) {
      const bool in_the_way = connector_->shed_unplugged();
      const auto paths = paths_.get();
      if (in_the_way) {
        for (const auto& [server, path] : *paths) path->check_link();
      }
      next_device_check_ = now + (in_the_way ? ServerPath::kFirstPause : kBetweenDeviceChecks);
    }
    return next_device_check_ - now;
  }

  // Forgets the paths that are out of use. Returns how soon there is more to do, if ever.
  std::optional<Duration> maintain_all() {
    std::optional<Duration> pause;
    std::vector<HostPort> unused;
    const auto paths = paths_.get();
    for (const auto& [server, path] : *paths) {
      const Duration left =
          path->maintain() ? ServerPath::kFirstPause : path->last_used() + kForgetAfter - env_.clock.now();
      if (left > Duration()) {
        pause = std::min(left, pause.value_or(left));
      } else {
        unused.push_back(server);
      }
    }
    if (!unused.empty()) {
      const MutexLock lock(mutex_);
      Paths kept = *paths_.get();
      for (const HostPort& server : unused) kept.erase(server);
      paths_.set(std::move(kept));
    }
    return pause;
  }

  const RdmaReaderOptions options_;
  const std::unique_ptr<rdma::Connector> connector_;
  const Bytes read_buffer_;  // the start of the pool, where a light load stays
  Env& env_;
  Instant next_device_check_;  // for the maintainer

  Mutex mutex_;  // not for reading the paths
  ReadMostly<Paths> paths_;
  std::condition_variable_any alarm_;
  bool woken_ SW_GUARDED_BY(mutex_) = false;

  // Last, so that they stop first.
  ThreadPool background_;
  std::jthread maintainer_;
};

}  // namespace

std::optional<std::uint64_t> pinnable_bytes(const RdmaReaderOptions& options) {
  const auto limit = memlock_limit();
  if (!limit) return std::nullopt;
  const auto devices = rdma::Device::open_all(options.fabric);
  if (!devices) return std::nullopt;
  const std::uint64_t each = pinnable_within(*limit) / devices->size() / kMiB * kMiB;
  return each >= kMinReadBuffer ? std::optional(each) : std::nullopt;
}

Result<std::unique_ptr<DirectReader>> make_rdma_reader(const RdmaReaderOptions& options, BufferPool& pool, Env& env) {
  const MutableBytes read_buffer =
      pool.arena().first(std::min(pinnable_bytes(options).value_or(pool.capacity()), pool.capacity()));
  SW_ASSIGN(auto connector, rdma::Connector::open(options.fabric, read_buffer, options.read_timeout));
  if (read_buffer.size() < pool.capacity()) {
    log::warning(
        "memlock lets RDMA fill only {} of the read pool, and reads beyond that go by HTTP; raise it with "
        "`ulimit -l unlimited` or LimitMEMLOCK=infinity",
        format_size(read_buffer.size()));
  }
  return make_rdma_reader(options, std::move(connector), read_buffer, env);
}

std::unique_ptr<DirectReader> make_rdma_reader(const RdmaReaderOptions& options,
                                               std::unique_ptr<rdma::Connector> connector, Bytes read_buffer,
                                               Env& env) {
  return std::make_unique<RdmaReader>(options, std::move(connector), read_buffer, env);
}

std::unique_ptr<DirectReader> await_rdma_device(const RdmaReaderOptions& options, BufferPool& pool, Env& env) {
  const auto make = [options, &pool, &env]() -> std::unique_ptr<DirectReader> {
    // An earlier try may have opened a device that was of no use.
    rdma::Device::close_unplugged();
    // On a machine without RDMA, each listing of devices would have the kernel run modprobe.
    if (::access("/dev/infiniband", F_OK) != 0) return nullptr;
    auto reader = make_rdma_reader(options, pool, env);
    env.stats.note_rdma_obstacle(reader ? "" : reader.error().message);
    return reader ? *std::move(reader) : nullptr;
  };
  return std::make_unique<LateReader>(make, kBetweenDeviceChecks);
}

}  // namespace sw
