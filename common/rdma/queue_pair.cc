#include "common/rdma/queue_pair.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <span>

#include "common/base/log.h"
#include "common/base/memory_limits.h"
#include "common/base/mutex.h"
#include "common/base/parse.h"
#include "common/rdma/device.h"
#include "common/rdma/neighbours.h"
#include "common/rdma/region.h"
#include "common/rdma/verbs.h"

namespace sw::rdma {
namespace {

using std::chrono::steady_clock;

constexpr std::uint32_t kMaxQueueDepth = 256;
constexpr std::size_t kCompletionsPerPoll = 32;

// About as long as a small READ takes on hardware, and less than sleeping and waking costs.
constexpr Duration kSpin = std::chrono::microseconds(20);

constexpr std::uint8_t kRetries = 7;

// The device sends a packet again after 4.096 us * 2^exponent. Its tries should last out the READ timeout.
std::uint8_t ack_timeout_exponent(Duration read_timeout) {
  std::uint8_t exponent = 14;
  while (exponent < 31 && std::chrono::nanoseconds(4096LL << exponent) * (kRetries + 1) < read_timeout) ++exponent;
  return exponent;
}

int milliseconds_until(Instant deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
  return static_cast<int>(std::max<std::int64_t>(left.count(), 0));
}

Status status_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS:
      return {};
    case IBV_WC_WR_FLUSH_ERR:
      return Error{Errc::kInterrupted, "flushed"};
    case IBV_WC_REM_ACCESS_ERR:
      return Error{Errc::kDenied, "remote access error"};
    case IBV_WC_RETRY_EXC_ERR:
      return Error{Errc::kTimedOut, "transport retries exceeded"};
    default:
      return Error{Errc::kIo, ibv_wc_status_str(status)};
  }
}

// A device, with the read buffer registered on it.
struct DeviceRegion {
  std::shared_ptr<Device> device;
  Region region;
};

class VerbsQueuePair final : public QueuePair {
 public:
  VerbsQueuePair(ChannelHandle channel, IdHandle id, bool verbose)
      : verbose_(verbose), channel_(std::move(channel)), id_(std::move(id)) {}

  ~VerbsQueuePair() override {
    if (id_->qp == nullptr) return;
    rdma_disconnect(id_.get());
    rdma_destroy_qp(id_.get());
  }

  // The device that the route to `peer` leads through. `source` may be null.
  Result<ibv_context*> find_route(const sockaddr* source, const SocketAddress& peer, Instant deadline) {
    const auto timeout = [&] { return std::max(milliseconds_until(deadline), 1); };
    if (rdma_resolve_addr(id_.get(), const_cast<sockaddr*>(source), const_cast<sockaddr*>(peer.get()), timeout()) !=
        0) {
      return system_error("no RDMA route", errno, Errc::kUnavailable);
    }
    SW_TRY(await(RDMA_CM_EVENT_ADDR_RESOLVED, "no RDMA route", deadline));
    if (rdma_resolve_route(id_.get(), timeout()) != 0) return system_error("no RDMA route", errno, Errc::kUnavailable);
    SW_TRY(await(RDMA_CM_EVENT_ROUTE_RESOLVED, "no RDMA route", deadline));
    return id_->verbs;
  }

  Status create_queues(std::shared_ptr<const DeviceRegion> read_buffer) {
    read_buffer_ = std::move(read_buffer);
    const Device& device = *read_buffer_->device;
    depth_ = std::min(kMaxQueueDepth, device.limits().queue_depth);
    wakeups_.reset(ibv_create_comp_channel(device.context()));
    if (!wakeups_) return system_error("can't create a completion channel", errno);
    set_nonblocking(wakeups_->fd);
    completions_.reset(ibv_create_cq(device.context(), static_cast<int>(depth_), nullptr, wakeups_.get(), 0));
    if (!completions_) return pinning_error("can't create a completion queue", errno);

    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {.max_send_wr = depth_, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
    wanted.qp_type = IBV_QPT_RC;
    wanted.sq_sig_all = 1;
    if (rdma_create_qp(id_.get(), device.domain(), &wanted) != 0) {
      return pinning_error("can't create a queue pair", errno);
    }
    return {};
  }

  Status establish(ClientId client, Duration read_timeout, Instant deadline) {
    // Kernels before 5.1 lack this option and keep their own timeout, which works too.
    std::uint8_t exponent = ack_timeout_exponent(read_timeout);
    rdma_set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &exponent, sizeof(exponent));

    const std::string private_data = private_data_for(client);
    rdma_conn_param terms{};
    terms.private_data = private_data.data();
    terms.private_data_len = private_data.size();
    terms.initiator_depth = read_buffer_->device->limits().reads_as_initiator;  // the peer lowers it to its own limit
    terms.retry_count = kRetries;
    if (rdma_connect(id_.get(), &terms) != 0) return system_error("no connection", errno, Errc::kUnavailable);
    return await(RDMA_CM_EVENT_ESTABLISHED, "no connection", deadline);
  }

  std::size_t depth() const override { return depth_; }
  std::uint64_t max_read() const override { return read_buffer_->device->limits().message_bytes; }
  std::string description() const override { return describe(*id_->qp); }

  Status post_read(std::uint64_t id, const RemoteRange& source, std::byte* destination) override {
    ibv_sge piece{.addr = reinterpret_cast<std::uintptr_t>(destination),
                  .length = static_cast<std::uint32_t>(source.length),
                  .lkey = read_buffer_->region.local_key()};
    ibv_send_wr request{};
    request.wr_id = id;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_READ;
    request.wr.rdma.remote_addr = source.address;
    request.wr.rdma.rkey = source.key;
    ibv_send_wr* refused = nullptr;
    if (const int failure = ibv_post_send(id_->qp, &request, &refused); failure != 0) {
      return system_error("can't post a READ", failure);
    }
    return {};
  }

  std::span<const Completion> poll(Duration timeout) override {
    const Instant start = steady_clock::now();
    do {
      if (auto ready = take_completions(); !ready.empty()) return ready;
    } while (steady_clock::now() - start < std::min(kSpin, timeout));

    // Look again after arming: a completion that came just before it raises no event.
    ibv_req_notify_cq(completions_.get(), 0);
    if (auto ready = take_completions(); !ready.empty()) return ready;
    std::array<pollfd, 2> waits{{{wakeups_->fd, POLLIN, 0}, {channel_->fd, POLLIN, 0}}};
    ::poll(waits.data(), waits.size(), milliseconds_until(start + timeout));
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    if (waits[0].revents != 0 && ibv_get_cq_event(wakeups_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
    return take_completions();
  }

  bool disconnected() override {
    const MutexLock lock(event_mutex_);
    // Nothing that can happen to an established connection leaves it fit for use.
    while (take_event(*channel_)) disconnected_ = true;
    return disconnected_;
  }

  void shut() override {
    ibv_qp_attr settings{};
    settings.qp_state = IBV_QPS_ERR;
    ibv_modify_qp(id_->qp, &settings, IBV_QP_STATE);
  }

 private:
  Status await(rdma_cm_event_type expected, std::string_view otherwise, Instant deadline) {
    while (true) {
      if (const auto event = take_event(*channel_)) {
        if (event->type == expected) return {};
        if (!event->reason.empty()) return fail(Errc::kDenied, "refused: {}", event->reason);
        if (event->type == RDMA_CM_EVENT_REJECTED) return fail(Errc::kUnavailable, "{}: rejected", otherwise);
        if (event->status < 0) return system_error(otherwise, -event->status, Errc::kUnavailable);
        return fail(Errc::kUnavailable, "{}: {}", otherwise, rdma_event_str(event->type));
      }
      if (steady_clock::now() >= deadline) return fail(Errc::kTimedOut, "{} within --rdma.connect-timeout", otherwise);
      pollfd wait{channel_->fd, POLLIN, 0};
      ::poll(&wait, 1, milliseconds_until(deadline));
    }
  }

  std::span<const Completion> take_completions() {
    std::array<ibv_wc, kCompletionsPerPoll> polled;
    const int count = ibv_poll_cq(completions_.get(), polled.size(), polled.data());
    ready_.clear();
    for (const ibv_wc& done : std::span(polled).first(std::max(count, 0))) {
      if (verbose_ && done.status != IBV_WC_SUCCESS) {
        log::info("RDMA device {}: a READ on queue pair {} failed: {} (vendor error {:#x})",
                  read_buffer_->device->name(), done.qp_num, ibv_wc_status_str(done.status), done.vendor_err);
      }
      ready_.push_back({done.wr_id, status_of(done.status)});
    }
    return ready_;
  }

  const bool verbose_;
  std::shared_ptr<const DeviceRegion> read_buffer_;
  const ChannelHandle channel_;
  const IdHandle id_;
  CompletionChannelHandle wakeups_;
  CompletionQueueHandle completions_;
  std::uint32_t depth_ = 0;
  std::vector<Completion> ready_;

  Mutex event_mutex_;
  bool disconnected_ SW_GUARDED_BY(event_mutex_) = false;
};

class VerbsConnector final : public Connector {
 public:
  VerbsConnector(FabricOptions options, MutableBytes memory, Duration read_timeout)
      : options_(std::move(options)), memory_(memory), read_timeout_(read_timeout) {}

  // Shows at the start that the memory can be registered, and spares the first read the wait for its pages. With a
  // choice of devices the registration is not kept: each one counts against memlock, and no route may lead there.
  Status rehearse(const std::vector<std::shared_ptr<Device>>& devices) {
    Status outcome;
    for (const auto& device : devices) {
      auto region = Region::for_read_buffer(device, memory_);
      if (!region) {
        outcome = region.error();
        continue;
      }
      const MutexLock lock(mutex_);
      if (devices.size() == 1)
        device_regions_[device->context()] = std::make_shared<DeviceRegion>(device, *std::move(region));
      return {};
    }
    return outcome;
  }

  std::vector<Route> routes_to(const HostPort& peer) override {
    std::vector<Route> routes;
    for (std::string& source : sources_beside(peer, options_)) routes.push_back({peer, std::move(source)});
    if (routes.empty()) routes.push_back({peer});
    return routes;
  }

  Result<std::unique_ptr<QueuePair>> connect(const Route& route, ClientId client, Duration timeout) override {
    const HostPort& peer = route.peer;
    const Instant deadline = steady_clock::now() + timeout;
    const auto with_cure = [&](const Error& failure) {
      return fail(failure.code, "{}; check that `rping` reaches {} from here", failure.message, peer.host);
    };
    SW_ASSIGN(const auto addresses, resolve(peer));
    std::vector<SocketAddress> sources;
    if (!route.source.empty()) {
      SW_ASSIGN(sources, resolve({route.source, 0}));
    }
    SW_ASSIGN(ChannelHandle channel, open_channel());
    SW_ASSIGN(IdHandle id, open_id(*channel, options_));
    auto queue_pair = std::make_unique<VerbsQueuePair>(std::move(channel), std::move(id), options_.verbose);

    const auto context =
        queue_pair->find_route(sources.empty() ? nullptr : sources.front().get(), addresses.front(), deadline);
    if (!context) return with_cure(context.error());
    SW_ASSIGN(auto read_buffer, region_on(*context));
    SW_TRY(queue_pair->create_queues(std::move(read_buffer)));
    if (const Status made = queue_pair->establish(client, read_timeout_, deadline); !made) {
      return made.failed_with(Errc::kDenied) ? made.error() : with_cure(made.error());
    }
    return queue_pair;
  }

  bool shed_unplugged() override {
    if (!Device::close_unplugged()) return false;
    const MutexLock lock(mutex_);
    std::erase_if(device_regions_, [](const auto& entry) { return !entry.second->device->plugged_in(); });
    return true;
  }

 private:
  Result<std::shared_ptr<const DeviceRegion>> region_on(ibv_context* context) {
    const MutexLock lock(mutex_);
    if (const auto found = device_regions_.find(context); found != device_regions_.end()) return found->second;
    auto device = Device::open(context, options_);
    if (!device) return fail(device.error().code, "the route's device can't be used: {}", device.error().message);
    SW_ASSIGN(Region region, Region::for_read_buffer(*device, memory_));
    return device_regions_[context] = std::make_shared<DeviceRegion>(*std::move(device), std::move(region));
  }

  const FabricOptions options_;
  const MutableBytes memory_;
  const Duration read_timeout_;

  Mutex mutex_;
  std::map<ibv_context*, std::shared_ptr<const DeviceRegion>> device_regions_ SW_GUARDED_BY(mutex_);
};

}  // namespace

Result<std::unique_ptr<Connector>> Connector::open(const FabricOptions& options, MutableBytes read_buffer,
                                                   Duration read_timeout) {
  SW_ASSIGN(const auto devices, Device::open_all(options));
  if (const auto limit = memlock_limit(); limit && *limit < read_buffer.size()) {
    return pinning_error(fmt::format("can't pin {} of read buffers", format_size(read_buffer.size())), ENOMEM);
  }
  auto connector = std::make_unique<VerbsConnector>(options, read_buffer, read_timeout);
  SW_TRY(connector->rehearse(devices));
  return connector;
}

}  // namespace sw::rdma
