#include "common/rdma/listener.h"

#include <netinet/in.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <unordered_map>
#include <vector>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/rdma/event_thread.h"
#include "common/rdma/verbs.h"

namespace sw::rdma {
namespace {

using std::chrono::steady_clock;

constexpr int kBacklog = 1024;

// A peer that dies with its machine sends no disconnect. It is found out by a WRITE of no bytes, which its card
// acknowledges if it lives. Seven tries, 4.096 us * 2^17 apart, take about four seconds.
constexpr std::size_t kMaxChecks = 128;
constexpr Duration kBetweenChecks = std::chrono::seconds(1);
constexpr std::uint8_t kCheckTimeoutExponent = 17;
constexpr std::uint8_t kCheckRetries = 6;  // SoftRoCE takes 7 to mean for ever

// There is room for the checks of connections that have ended meanwhile, too.
constexpr int kCompletions = 2 * kMaxChecks;

HostPort numeric(const sockaddr_storage& storage) {
  const socklen_t length = storage.ss_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  return SocketAddress{storage, length}.numeric();
}

Result<IdHandle> bind_id(rdma_event_channel& channel, const SocketAddress& address, const FabricOptions& options) {
  SW_ASSIGN(IdHandle id, open_id(channel, options));
  const int failure = rdma_bind_addr(id.get(), const_cast<sockaddr*>(address.get())) == 0 ? 0 : errno;
  const HostPort where = address.numeric();
  if (failure == EADDRINUSE) {
    return fail(Errc::kExists, "RDMA port {} is in use; choose another with --rdma.port", where);
  }
  // Wildcard and loopback addresses bind, but to no device.
  if (failure == ENODEV || failure == EADDRNOTAVAIL || (failure == 0 && id->verbs == nullptr)) {
    return fail(Errc::kInvalid, "{} is on no RDMA device; set --rdma.ip to an address of an interface in `rdma link`",
                where.host);
  }
  if (failure != 0) {
    return fail(Errc::kInvalid, "{}; check --rdma.ip and --rdma.port",
                system_error("can't bind " + where.str(), failure).message);
  }
  return id;
}

class VerbsListener final : public Listener {
 public:
  VerbsListener(FabricOptions options, ChannelHandle channel, IdHandle id, std::shared_ptr<Device> device,
                CompletionQueueHandle completions)
      : options_(std::move(options)),
        device_(std::move(device)),
        channel_(std::move(channel)),
        id_(std::move(id)),
        address_(numeric(id_->route.addr.src_storage)),
        completions_(std::move(completions)) {}

  Status listen(ListenerEvents events) override {
    events_ = std::move(events);
    if (rdma_listen(id_.get(), kBacklog) != 0) {
      return system_error("can't listen on " + address_.str(), errno, errno == EADDRINUSE ? Errc::kExists : Errc::kIo);
    }
    SW_ASSIGN(thread_, EventThread::start("rdma-listener", channel_->fd, [this] {
                if (const auto event = take_event(*channel_)) handle(*event);
                return true;
              }));
    return {};
  }

  const HostPort& address() const override { return address_; }
  const std::shared_ptr<Device>& device() const override { return device_; }

  // The target of READs posts only one check at a time, so its queues are the smallest there are.
  Result<QueuePairHandle> create_queue_pair() const {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
    wanted.qp_type = IBV_QPT_RC;
    QueuePairHandle queue_pair(ibv_create_qp(device_->domain(), &wanted));
    if (!queue_pair) return pinning_error("can't create a queue pair", errno);
    return queue_pair;
  }

 private:
  struct Peer {
    IdHandle id;
    QueuePairHandle queue_pair;
    ClientId client{};
    std::string host;
    std::uint64_t check = 0;  // the one that is under way
    Instant checked;
  };

  void handle(const ManagerEvent& event) {
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      admit(event);
    } else if (event.id == id_.get()) {
      if (!events_.lost) return;
      events_.lost(fail(Errc::kUnavailable, "{} lost {} ({})", device_->name(), address_, rdma_event_str(event.type)));
    } else if (event.type != RDMA_CM_EVENT_ESTABLISHED) {
      dismiss(event.id);
    }
  }

  void admit(const ManagerEvent& request) {
    IdHandle id(request.id);
    const HostPort from = numeric(id->route.addr.dst_storage);
    finish_checks();
    auto queue_pair = [&]() -> Result<QueuePairHandle> {
      const auto count = open_from_.find(from.host);
      if (events_.admit) SW_TRY(events_.admit(from, count == open_from_.end() ? 0 : count->second, peers_.size()));
      return accept(*id, std::min(request.reads_wanted, device_->limits().reads_as_target));
    }();
    if (!queue_pair) return reject(*id, from, queue_pair.error());
    log::debug("RDMA connection from {} ({})", from, describe(**queue_pair));
    peers_.emplace(request.id, Peer{std::move(id), *std::move(queue_pair), request.client, from.host});
    ++open_from_[from.host];
    if (request.client != ClientId{} && events_.connected) events_.connected(request.client);
  }

  void reject(rdma_cm_id& id, const HostPort& from, const Error& cause) {
    if (events_.refused) events_.refused(from, cause);
    const std::string private_data = private_data_for(cause);
    rdma_reject(&id, private_data.data(), private_data.size());
    if (cause.code == Errc::kQuota) start_checks(&from.host);
    if (cause.code == Errc::kBusy || cause.code == Errc::kNoSpace) start_checks(nullptr);
  }

  // Of one host's connections or of all, those that were checked longest ago.
  void start_checks(const std::string* host) {
    const Instant now = steady_clock::now();
    std::vector<Peer*> due;
    for (auto& [id, peer] : peers_) {
      if (peer.check == 0 && now - peer.checked >= kBetweenChecks && (host == nullptr || peer.host == *host)) {
        due.push_back(&peer);
      }
    }
    std::ranges::sort(due, {}, &Peer::checked);
    for (Peer* peer : due) {
      if (checks_.size() == kMaxChecks) return;
      ibv_send_wr request{};
      request.wr_id = ++last_check_;
      request.opcode = IBV_WR_RDMA_WRITE;
      request.send_flags = IBV_SEND_SIGNALED;
      ibv_send_wr* refused = nullptr;
      peer->checked = now;
      if (ibv_post_send(peer->queue_pair.get(), &request, &refused) != 0) {
        dismiss(peer->id.get());
        continue;
      }
      peer->check = request.wr_id;
      checks_[peer->check] = peer;
    }
  }

  void finish_checks() {
    for (ibv_wc done{}; ibv_poll_cq(completions_.get(), 1, &done) > 0;) {
      const auto check = checks_.extract(done.wr_id);
      if (!check) continue;
      check.mapped()->check = 0;
      if (done.status != IBV_WC_SUCCESS) dismiss(check.mapped()->id.get());
    }
  }

  // The queue pair is taken through its states here, not by librdmacm, which would give the data that it sends the
  // client's traffic class in place of ours.
  Result<QueuePairHandle> accept(rdma_cm_id& id, std::uint8_t reads) const {
    if (id.verbs != device_->context()) return fail(Errc::kInvalid, "it came in on another device");
    SW_ASSIGN(QueuePairHandle queue_pair, create_queue_pair());
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      ibv_qp_attr settings{};
      settings.qp_state = state;
      int mask = 0;
      if (rdma_init_qp_attr(&id, &settings, &mask) != 0) return system_error("rdma_init_qp_attr", errno);
      settings.qp_access_flags = IBV_ACCESS_REMOTE_READ;
      settings.max_dest_rd_atomic = reads;
      settings.max_rd_atomic = 0;
      settings.timeout = kCheckTimeoutExponent;
      settings.retry_cnt = kCheckRetries;
      if (options_.tos) settings.ah_attr.grh.traffic_class = *options_.tos;
      if (const int failure = ibv_modify_qp(queue_pair.get(), &settings, mask); failure != 0) {
        return system_error("ibv_modify_qp", failure);
      }
    }
    rdma_conn_param terms{};
    terms.responder_resources = reads;
    terms.qp_num = queue_pair->qp_num;
    if (rdma_accept(&id, &terms) != 0) return system_error("rdma_accept", errno);
    return queue_pair;
  }

  void dismiss(rdma_cm_id* id) {
    const auto found = peers_.find(id);
    if (found == peers_.end()) return;
    const ClientId client = found->second.client;
    log::debug("RDMA connection from {} ended", numeric(id->route.addr.dst_storage));
    rdma_disconnect(id);
    checks_.erase(found->second.check);
    if (--open_from_[found->second.host] == 0) open_from_.erase(found->second.host);
    peers_.erase(found);
    if (client != ClientId{} && events_.disconnected) events_.disconnected(client);
  }

  const FabricOptions options_;
  const std::shared_ptr<Device> device_;
  const ChannelHandle channel_;
  const IdHandle id_;
  const HostPort address_;
  const CompletionQueueHandle completions_;

  // Used only by the thread, which is last so that it stops first.
  ListenerEvents events_;
  std::unordered_map<rdma_cm_id*, Peer> peers_;
  std::unordered_map<std::string, std::size_t> open_from_;
  std::map<std::uint64_t, Peer*> checks_;
  std::uint64_t last_check_ = 0;
  std::unique_ptr<EventThread> thread_;
};

}  // namespace

Result<std::unique_ptr<Listener>> Listener::bind(const HostPort& address, const FabricOptions& options) {
  SW_TRY(Device::open_all(options));
  SW_ASSIGN(const auto candidates, resolve(address));
  SW_ASSIGN(ChannelHandle channel, open_channel());

  auto id = bind_id(*channel, candidates.front(), options);
  for (std::size_t next = 1; next < candidates.size() && id.failed_with(Errc::kInvalid); ++next) {
    id = bind_id(*channel, candidates[next], options);
  }
  SW_TRY(id);
  auto device = Device::open((*id)->verbs, options, log::Level::kWarning);
  if (!device) return fail(Errc::kUnavailable, "can't use {}: {}", address.host, device.error().message);
  CompletionQueueHandle completions(ibv_create_cq((*device)->context(), kCompletions, nullptr, nullptr, 0));
  if (!completions) return pinning_error("can't create a completion queue", errno);

  auto listener = std::make_unique<VerbsListener>(options, std::move(channel), *std::move(id), *std::move(device),
                                                  std::move(completions));
  SW_TRY(listener->create_queue_pair());
  return listener;
}

}  // namespace sw::rdma
